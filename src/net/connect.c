#include "net/connect.h"

#include "base/macros.h"
#include "net/socket.h"

#include <errno.h>
#include <string.h>

enum {
    STAGGER_MS = 250,
    UNIX_RETRY_MS = 10,
};

static void on_stagger(struct timer *timer);
static void on_racer(struct watch *watch, uint32_t events);

static void retire(struct dial_racer *racer, int error)
{
    struct dial *dial = racer->dial;

    dial->errors[racer->index] = error;
    /* It may be connected already, and a clean end would pass for a client with nothing to say. */
    if (racer->watch.fd >= 0)
        socket_prepare_reset(racer->watch.fd);
    watch_close(dial->lane, &racer->watch);
    racer->dial = NULL;
    if (--dial->racing > 0)
        budget_give(dial->budget, 1);
}

/* Those after the winner had less time, so nothing is known of them. */
static void stop_racing(struct branch *branch)
{
    struct dial *dial = CONTAINER_OF(branch, struct dial, branch);

    timer_cancel(dial->lane, &dial->stagger);
    for (struct dial_racer *racer = dial->racers; dial->racing > 0; racer++)
        if (racer->dial)
            retire(racer,
                   dial->winner && dial->winner < &dial->addresses[racer->index] ? 0 : -ETIMEDOUT);
}

static int start_racer(struct dial *dial)
{
    const union ip *address = &dial->addresses[dial->next];
    struct dial_racer *racer = dial->racers;
    int fd = address->sa.sa_family == AF_UNIX
                 ? socket_connect_unix(dial->path)
                 : socket_connect(address, SOCK_STREAM, dial->source, dial->speaks_first);

    while (racer->dial)
        racer++;
    *racer = (struct dial_racer){.watch.fd = fd, .dial = dial, .index = dial->next};
    dial->racing++;
    int error = fd < 0 ? fd : watch_start(dial->lane, &racer->watch, STREAM_EVENTS, on_racer);
    if (error)
        retire(racer, error);
    return error;
}

/* Starts one more if it can. Returns whether there is still anything to wait for. */
static bool advance(struct dial *dial)
{
    while (dial->next < dial->count && dial->racing < DIAL_RACERS_MOST &&
           (dial->racing == 0 || budget_take(dial->budget, 1))) {
        int error = start_racer(dial);
        if (error == -EAGAIN && dial->addresses[dial->next].sa.sa_family == AF_UNIX) {
            dial->errors[dial->next] = -ETIMEDOUT;
            timer_start(dial->lane, &dial->stagger, UNIX_RETRY_MS, on_stagger);
            return true;
        }
        dial->next++;
        if (!error)
            break;
    }
    if (dial->next < dial->count)
        timer_start(dial->lane, &dial->stagger, STAGGER_MS, on_stagger);
    else
        timer_cancel(dial->lane, &dial->stagger);
    return dial->racing > 0;
}

static void on_stagger(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, stagger);

    if (!advance(dial))
        branch_finish(&dial->branch);
}

static void on_racer(struct watch *watch, uint32_t events)
{
    struct dial_racer *racer = CONTAINER_OF(watch, struct dial_racer, watch);
    struct dial *dial = racer->dial;
    const union ip *address = &dial->addresses[racer->index];
    struct stream stream;

    stream_init(&stream, watch->fd, address->sa.sa_family == AF_UNIX);
    /* With bytes to read, the server did accept: it spoke, and was then reset. */
    if ((events & EPOLLERR) && !stream_has_unread(&stream)) {
        int error = socket_take_error(watch->fd);
        retire(racer, error ? error : -ECONNRESET);
        on_stagger(&dial->stagger);
        return;
    }
    stream.watch = *watch;
    *dial->stream = stream;
    watch_moved(dial->lane, &dial->stream->watch, dial->ready);
    stream_note(dial->stream, events);

    *watch = (struct watch){.fd = -1};
    retire(racer, 0);
    dial->winner = address;
    stop_racing(&dial->branch);
    branch_finish(&dial->branch);
}

bool dial_begin(struct dial *dial, struct coroutine *owner)
{
    memset(&dial->winner, 0, sizeof *dial - offsetof(struct dial, winner));
    if (!advance(dial))
        return false;
    branch_begin(&dial->branch, owner, stop_racing);
    return true;
}
