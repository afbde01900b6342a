#include "session/udp/exchange.h"

#include "session/udp/evict.h"
#include "session/udp/internal.h"
#include "session/udp/route.h"
#include "session/udp/upstream_socket.h"

#include <errno.h>
#include <string.h>

enum {
    /* Shorter requests are always kept, and are bounded only by the number of exchanges. */
    CHARGED_FROM_BYTES = 1500,
    RETRIES_MAX = BOUND_UPSTREAMS,
};

struct exchange {
    struct udp_session udp;
    struct exchange_progress progress;
    struct socket_kind socket_kind; /* its address is AF_UNSPEC if that is not known */
    struct tried tried;
    unsigned retries;
    char bytes[];
};

static void on_upstream(struct watch *watch, uint32_t events);

static struct exchange *exchange_of(const struct session *session)
{
    return CONTAINER_OF(session, struct exchange, udp.session);
}

static long charge_for(size_t size)
{
    return size >= CHARGED_FROM_BYTES ? (long)size : 0;
}

static void close_exchange(struct session *session, enum close_reason reason)
{
    struct exchange *exchange = exchange_of(session);
    const struct exchange_progress *progress = &exchange->progress;
    bool is_over = progress->replies_left == 0;

    if (is_over)
        list_remove(&exchange->udp.queued);
    if (progress->has_request && charge_for(progress->request.size))
        share_give(session_endpoint(session)->share, RESOURCE_REQUEST_BYTES,
                   charge_for(progress->request.size));
    udp_session_destroy(
        &exchange->udp, is_over ? CLOSE_FINISHED : reason,
        is_over && exchange->socket_kind.address.sa.sa_family ? &exchange->socket_kind : NULL);
}

static void close_finished(struct task *task)
{
    struct lane_state *lane_state = CONTAINER_OF(task, struct lane_state, close_exchanges);

    task->run = NULL;
    LIST_EACH (link, &lane_state->finished_exchanges)
        close_exchange(&CONTAINER_OF(link, struct udp_session, queued)->session, CLOSE_FINISHED);
}

/* It closes at the end of the turn, after its last reply has left together with the others. */
static void finish(struct exchange *exchange)
{
    struct lane_state *lane_state = exchange->udp.session.lane_state;

    udp_rank_set(&exchange->udp, RANK_COUNT);
    list_insert(&lane_state->finished_exchanges, &exchange->udp.queued);
    if (lane_state->close_exchanges.run)
        return;
    lane_state->close_exchanges.run = close_finished;
    lane_defer(lane_state->lane, &lane_state->close_exchanges);
}

static enum close_reason connect_upstream(struct exchange *exchange, struct upstream_group *group)
{
    struct udp_connect how = {group,       exchange->progress.port_offset, &exchange->tried,
                              on_upstream, &exchange->socket_kind,         NULL};

    return upstream_socket_connect(&exchange->udp, &how);
}

/* Another address of the same name comes before the next upstream. */
static bool choose_again(struct exchange *exchange, struct upstream_group *group)
{
    struct session *session = &exchange->udp.session;
    struct balance_request request =
        session_balance_request(session, group, exchange->progress.port_offset);

    return (session->chosen && session->chosen->hosts_up > 0 &&
            !upstream_socket_is_up(&exchange->udp)) ||
           session_choose(session, group, &request, &exchange->tried);
}

static void try_another_upstream(struct exchange *exchange)
{
    struct udp_session *udp = &exchange->udp;
    struct upstream_group *group = udp_session_group(udp);
    enum close_reason failure = CLOSE_CONNECT_FAILED;

    /* Out of its queue, it cannot be evicted to make room for itself. */
    udp_rank_set(udp, RANK_COUNT);
    upstream_socket_close(udp, NULL);
    if (group && exchange->progress.has_request && exchange->retries++ < RETRIES_MAX &&
        choose_again(exchange, group))
        failure = connect_upstream(exchange, group);
    if (failure != CLOSE_FINISHED)
        return close_exchange(&udp->session, failure);
    udp->session.active_ms = lane_now_ms(session_lane(&udp->session));
    udp->sends_header = group_settings(group)->send_proxy;
    udp_rank_set(udp, RANK_UNANSWERED);
    udp_session_send(udp, SIDE_CLIENT, exchange->progress.request);
    udp_tx_flush(udp->session.lane_state->udp_tx);
}

/* The socket may still hold what came to the port that it had before. */
static void take_replies(struct exchange *exchange, const struct udp_message *message)
{
    struct udp_session *udp = &exchange->udp;
    struct datagram_run run = message->run;
    size_t count = datagram_run_count(&run);
    size_t wanted =
        message->local_port == udp->port ? MIN(count, exchange->progress.replies_left) : 0;

    counter_add(&udp->session.counters->dropped[DROP_EXTRA_REPLY], count - wanted);
    if (wanted == 0)
        return;
    if (message->truncated)
        return udp_session_drop(&udp->session, DROP_TRUNCATED, 1, -EMSGSIZE);
    run.size = MIN(run.size, wanted * run.segment);
    exchange->progress.replies_left -= (unsigned)wanted;
    if (exchange->progress.replies_left == 0)
        finish(exchange);
    udp_session_pass(udp, SIDE_UPSTREAM, &run);
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct exchange *exchange = CONTAINER_OF(watch, struct exchange, udp.upstream);
    struct udp_session *udp = &exchange->udp;
    const struct udp_message *messages;

    if ((events & EPOLLERR) && upstream_socket_take_icmp(udp).blame >= BLAME_ROUTE &&
        udp->rank == RANK_UNANSWERED)
        return try_another_upstream(exchange);
    udp->rx_hint.singles = exchange->progress.replies_left <= 1;

    int count = upstream_socket_receive(udp, &messages);
    for (int i = 0; i < count; i++)
        take_replies(exchange, &messages[i]);
}

static void catch_up(struct session *session)
{
    if (exchange_of(session)->progress.replies_left == 0)
        close_exchange(session, CLOSE_FINISHED);
}

static void thaw(struct session *session)
{
    udp_session_thaw(&exchange_of(session)->udp, on_upstream);
}

const struct session_kind exchange_kind = {
    .protocol = PROTOCOL_UDP,
    .close = close_exchange,
    .state = udp_session_state,
    .drain = udp_session_drain,
    .catch_up = catch_up,
    .freeze = udp_session_freeze,
    .thaw = thaw,
};

/* Past its endpoint's share of memory, a long request has one try only. */
static void begin(struct exchange *exchange, const struct exchange_progress *progress)
{
    const struct datagram_run *request = &progress->request;

    exchange->progress = *progress;
    exchange->progress.request.bytes = exchange->bytes;
    exchange->progress.has_request =
        progress->has_request && share_take(session_endpoint(&exchange->udp.session)->share,
                                            RESOURCE_REQUEST_BYTES, charge_for(request->size));
    if (exchange->progress.has_request)
        memcpy(exchange->bytes, request->bytes, request->size);
    exchange->socket_kind.address.sa.sa_family = AF_UNSPEC;
    exchange->retries = 0;
}

bool exchange_start(struct listener *listener, const struct udp_key *key, size_t route,
                    const struct datagram_run *request)
{
    const struct endpoint *endpoint = listener->serving.endpoint;
    struct exchange_progress progress = {endpoint->config->routes[route].settings->replies.count,
                                         listener->serving.port_offset, true, *request};
    struct tried tried = {0};
    struct udp_session *udp =
        udp_session_create(&exchange_kind, sizeof(struct exchange) + request->size, listener, key,
                           route, NULL, &tried);

    if (!udp)
        return false;

    struct exchange *exchange = exchange_of(&udp->session);
    exchange->tried = tried;
    begin(exchange, &progress);

    enum close_reason failure = connect_upstream(exchange, endpoint->groups[route]);
    if (failure != CLOSE_FINISHED) {
        close_exchange(&udp->session, failure);
        return false;
    }
    udp_session_pass(udp, SIDE_CLIENT, request);
    if (udp->rank == RANK_COUNT) /* a rate or a cap did not allow it */
        close_exchange(&udp->session, CLOSE_REFUSED);
    return true;
}

const struct exchange_progress *exchange_progress(const struct udp_session *udp)
{
    return &exchange_of(&udp->session)->progress;
}

struct udp_session *exchange_adopt(const struct udp_adoption *adoption,
                                   const struct exchange_progress *progress)
{
    struct udp_session *udp = udp_session_restore(
        &exchange_kind, sizeof(struct exchange) + progress->request.size, adoption);

    if (udp) {
        exchange_of(&udp->session)->tried = (struct tried){0};
        begin(exchange_of(&udp->session), progress);
    }
    return udp;
}
