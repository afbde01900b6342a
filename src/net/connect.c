#include "net/connect.h"

#include "base/macros.h"
#include "net/socket.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum {
    STAGGER_MS = 250,
    UNIX_RETRY_MS = 10,
};

static void on_stagger(struct timer *timer);
static void on_attempt(struct watch *watch, uint32_t events);

static void retire(struct connect_attempt *attempt, struct failure failure)
{
    struct connector *connector = attempt->connector;

    connector->failures[attempt->index] = failure;
    watch_close(connector->lane, &attempt->watch);
    attempt->connector = NULL;
    if (--connector->in_flight > 0)
        share_give(connector->share, RESOURCE_DESCRIPTORS, 1);
}

static void retire_started(struct connect_attempt *attempt, int error)
{
    const struct connector *connector = attempt->connector;

    retire(attempt, outgoing_failure(&connector->outgoing, &connector->addresses[attempt->index],
                                     attempt->watch.fd, error));
}

/*
 * A reused socket goes on from its last sequence number, which another machine's TIME_WAIT could
 * reject. It also keeps what it was bound to.
 */
static bool may_reuse(const struct connector *connector, const union ip *address)
{
    const struct outgoing *outgoing = &connector->outgoing;

    return connector->spares && ip_is_loopback(address) && outgoing->sources.count == 0 &&
           !outgoing->interface && !outgoing->client;
}

static void win(struct connect_attempt *attempt, uint32_t events)
{
    struct connector *connector = attempt->connector;

    connector->winner = &connector->addresses[attempt->index];
    stream_init(connector->stream, attempt->watch.fd, connector->winner->sa.sa_family == AF_UNIX);
    connector->stream->watch = attempt->watch;
    connector->stream->is_reusable = may_reuse(connector, connector->winner);
    watch_moved(connector->lane, &connector->stream->watch, connector->ready);
    stream_note(connector->stream, events);

    attempt->watch = (struct watch){.fd = -1};
    retire(attempt, (struct failure){0});
}

/* The lane has yet to report it, and will report all that has happened to its new watcher. */
static struct connect_attempt *find_connected(struct connector *connector)
{
    for (unsigned i = 0; i < CONNECT_ATTEMPTS_MAX; i++) {
        struct connect_attempt *attempt = &connector->attempts[i];
        struct pollfd state = {.fd = attempt->watch.fd, .events = POLLOUT};

        if (attempt->connector && poll(&state, 1, 0) > 0 && state.revents == POLLOUT)
            return attempt;
    }
    return NULL;
}

/* Those after the winner had less time, so nothing is known of them. */
static void cancel_attempts(struct branch *branch)
{
    struct connector *connector = CONTAINER_OF(branch, struct connector, branch);
    /* A lane that was held up meets the deadline before it has seen every event. */
    struct connect_attempt *connected = connector->winner ? NULL : find_connected(connector);

    if (connected)
        win(connected, EPOLLOUT);
    timer_cancel(connector->lane, &connector->stagger);
    for (struct connect_attempt *attempt = connector->attempts; connector->in_flight > 0; attempt++)
        if (attempt->connector)
            retire_started(attempt, connector->winner && connector->winner <
                                                             &connector->addresses[attempt->index]
                                        ? 0
                                        : -ETIMEDOUT);
}

/* A socket goes only to the server that has seen its sequence numbers already. */
static bool connect_spare(struct connector *connector, const union ip *address, struct watch *watch)
{
    if (!may_reuse(connector, address) ||
        !socket_pool_lend(connector->spares, &(struct socket_kind){.address = *address}, watch,
                          on_attempt))
        return false;
    /* An event of its last connection would be taken for an answer. */
    watch_drop_fetched(connector->lane, watch);
    if (outgoing_reconnect(watch->fd, address, connector->speaks_first))
        return true;
    watch_close(connector->lane, watch);
    return false;
}

static int connect_new(struct connector *connector, const union ip *address, struct watch *watch)
{
    watch->fd =
        address->sa.sa_family == AF_UNIX
            ? socket_connect_unix(connector->path)
            : outgoing_connect(address, SOCK_STREAM, &connector->outgoing, connector->speaks_first);
    return watch->fd < 0 ? watch->fd
                         : watch_start(connector->lane, watch, STREAM_EVENTS, on_attempt);
}

static int start_attempt(struct connector *connector)
{
    const union ip *address = &connector->addresses[connector->next];
    struct connect_attempt *attempt = connector->attempts;

    while (attempt->connector)
        attempt++;
    *attempt = (struct connect_attempt){.connector = connector, .index = connector->next};
    connector->in_flight++;

    int error = connect_spare(connector, address, &attempt->watch)
                    ? 0
                    : connect_new(connector, address, &attempt->watch);
    if (error)
        retire(attempt, failure_of_call(error));
    return error;
}

/* Starts one more if it can. Returns whether there is still anything to wait for. */
static bool advance(struct connector *connector)
{
    while (connector->next < connector->count && connector->in_flight < CONNECT_ATTEMPTS_MAX &&
           (connector->in_flight == 0 || share_take(connector->share, RESOURCE_DESCRIPTORS, 1))) {
        int error = start_attempt(connector);
        if (error == -EAGAIN && connector->addresses[connector->next].sa.sa_family == AF_UNIX) {
            connector->failures[connector->next] = failure_of_connection(-ETIMEDOUT);
            timer_start(connector->lane, &connector->stagger, UNIX_RETRY_MS, on_stagger);
            return true;
        }
        connector->next++;
        if (!error)
            break;
    }
    if (connector->next < connector->count)
        timer_start(connector->lane, &connector->stagger, STAGGER_MS, on_stagger);
    else
        timer_cancel(connector->lane, &connector->stagger);
    return connector->in_flight > 0;
}

static void on_stagger(struct timer *timer)
{
    struct connector *connector = CONTAINER_OF(timer, struct connector, stagger);

    if (!advance(connector))
        branch_finish(&connector->branch);
}

static void on_attempt(struct watch *watch, uint32_t events)
{
    struct connect_attempt *attempt = CONTAINER_OF(watch, struct connect_attempt, watch);
    struct connector *connector = attempt->connector;
    const union ip *address = &connector->addresses[attempt->index];
    struct stream stream;

    stream_init(&stream, watch->fd, address->sa.sa_family == AF_UNIX);
    /* With bytes to read, the server did accept: it spoke, and was then reset. */
    if ((events & EPOLLERR) && !stream_has_unread(&stream)) {
        int error = socket_take_error(watch->fd);
        retire_started(attempt, error ? error : -ECONNRESET);
        on_stagger(&connector->stagger);
        return;
    }
    win(attempt, events);
    cancel_attempts(&connector->branch);
    branch_finish(&connector->branch);
}

bool connector_begin(struct connector *connector, struct coroutine *owner)
{
    memset(&connector->winner, 0, sizeof *connector - offsetof(struct connector, winner));
    if (!advance(connector))
        return false;
    branch_begin(&connector->branch, owner, cancel_attempts);
    return true;
}

void connector_poll(struct connector *connector)
{
    struct connect_attempt *attempt = find_connected(connector);

    if (attempt)
        on_attempt(&attempt->watch, EPOLLOUT);
}
