#include "session/udp/session.h"

#include "server/binding.h"
#include "upstream/order.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum {
    DRAIN_QUIET_MS = 1000,
    ADDRESSES_TRIED = 4,
    REMOVED_SILENCE_MS = 5000,
    THAW_GRACE_MS = 100,
};

static size_t key_size(const struct udp_key *key)
{
    return key->named.client.sa.sa_family == AF_UNSPEC ? offsetof(struct udp_key, named)
                                                       : sizeof *key;
}

struct udp_session *udp_session_find(struct lane_state *lane_state, const struct udp_key *key)
{
    struct table_entry *entry = table_find(&lane_state->udp_sessions, key, key_size(key));

    return entry ? CONTAINER_OF(entry, struct udp_session, entry) : NULL;
}

static void drop(const struct session *session, enum drop_reason reason, size_t count, int error)
{
    counter_add(&session->counters->dropped[reason], count);
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": dropped a datagram of %s: %s",
                session_config(session)->name, ip_format(&session->client).text, strerror(-error));
}

/* `error` is 0 for a reply. */
static void note_upstream(struct udp_session *udp, int error)
{
    struct session *session = &udp->session;

    if (error)
        session_log_unreachable(session, error);
    if (!session->chosen) {
        udp->refused = error && !upstream_error_is_local(error);
        return;
    }
    struct balance_request request =
        session_balance_request(session, endpoint_udp_group(session->admission.endpoint), 0);
    upstream_note_attempt(session->chosen, &request, &session->upstream, error);
}

static void client_path_failed(struct udp_path *path, int error, size_t dropped)
{
    drop(&CONTAINER_OF(path, struct udp_session, to_client)->session, DROP_SEND_FAILED, dropped,
         error);
}

static void upstream_path_failed(struct udp_path *path, int error, size_t dropped)
{
    struct udp_session *udp = CONTAINER_OF(path, struct udp_session, to_upstream);

    if (dropped > 0)
        drop(&udp->session, DROP_SEND_FAILED, dropped, error);
    if (dropped == 0 || error == -ECONNREFUSED || error == -ENETUNREACH || error == -EHOSTUNREACH)
        note_upstream(udp, error);
}

static void count_run(struct session *session, enum side side, const struct datagram_run *run)
{
    session_count(session, side, run->size);
    counter_add(&session->counters->datagrams[side], datagram_run_count(run));
}

/* Cuts the run down to what the client's rate allows. Returns false if that is nothing. */
static bool keep_to_rate(struct session *session, uint32_t rate, struct datagram_run *run)
{
    size_t count = datagram_run_count(run);
    size_t allowed = source_limits_take_datagrams(session->admission.source, rate, count,
                                                  lane_now_ms(session_lane(session)));

    counter_add(&session->counters->dropped[DROP_RATE], count - allowed);
    run->size = MIN(run->size, allowed * run->segment);
    return allowed > 0;
}

void udp_session_pass(struct udp_session *udp, enum side side, const struct datagram_run *run)
{
    struct session *session = &udp->session;
    struct datagram_run passed = *run;
    uint32_t rate =
        session->admission.source ? session_config(session)->datagram_rate_per_source : 0;
    bool echo = udp->upstream.fd < 0;

    if (side == SIDE_CLIENT && rate > 0 && !keep_to_rate(session, rate, &passed))
        return;
    count_run(session, side, &passed);
    if (side == SIDE_UPSTREAM)
        udp->unanswered_since_ms = 0;
    else if (udp->unanswered_since_ms == 0)
        udp->unanswered_since_ms = session->active_ms;
    if (echo)
        count_run(session, SIDE_UPSTREAM, &passed);
    udp_tx_add(session->lane_state->udp_tx,
               side == SIDE_CLIENT && !echo ? &udp->to_upstream : &udp->to_client, &passed);
}

static bool upstream_is_healthy(struct udp_session *udp)
{
    struct upstream *chosen = udp->session.chosen;
    if (!chosen)
        return !udp->refused;

    unsigned epoch = chosen->epoch;
    if (udp->epoch != epoch && upstream_host_is_up(chosen, &udp->session.upstream))
        udp->epoch = epoch;
    return udp->epoch == epoch;
}

/* Nothing checks an upstream that a reload has removed, so its falling silent has to tell. */
static bool is_removed_and_silent(const struct udp_session *udp, const struct endpoint *next)
{
    const struct session *session = &udp->session;

    return (next != session->admission.endpoint || !session->chosen) &&
           session->bytes[SIDE_UPSTREAM] > 0 && udp->unanswered_since_ms > 0 &&
           lane_now_ms(session_lane(session)) - udp->unanswered_since_ms >= REMOVED_SILENCE_MS &&
           (!session->chosen || !registry_find(next->upstreams, session->chosen->address.text));
}

bool udp_session_should_move(struct udp_session *udp)
{
    const struct endpoint *next = udp->listener->serving.endpoint;

    if (udp->upstream.fd < 0 || !next ||
        (upstream_is_healthy(udp) && !is_removed_and_silent(udp, next)))
        return false;
    struct upstream_group *group = endpoint_udp_group(next);
    /* Its own upstream may be available too: with another address, or as due for a new try. */
    return !group || group_has_available(group, lane_now_ms(session_lane(&udp->session)));
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct udp_session *udp = CONTAINER_OF(watch, struct udp_session, upstream);
    struct session *session = &udp->session;
    const struct udp_message *messages;
    int count = lane_state_receive(session->lane_state, watch->fd, &udp->rx_hint, &messages);

    if (events & EPOLLERR)
        socket_discard(watch->fd, MSG_ERRQUEUE);
    if (count < 0 && count != -EAGAIN && count != -EINTR)
        note_upstream(udp, count);
    if (count <= 0)
        return;
    if (!upstream_is_healthy(udp))
        note_upstream(udp, 0);
    for (int i = 0; i < count; i++) {
        if (messages[i].truncated)
            drop(session, DROP_TRUNCATED, 1, -EMSGSIZE);
        else
            udp_session_pass(udp, SIDE_UPSTREAM, &messages[i].run);
    }
    if (messages[count - 1].overflows != udp->overflows)
        counter_add(&session->counters->dropped[DROP_OVERFLOW],
                    udp_rx_new_overflows(&udp->overflows, &messages[count - 1]));
}

static void close_session(struct session *session, enum close_reason reason)
{
    struct udp_session *udp = CONTAINER_OF(session, struct udp_session, session);
    struct lane_state *lane_state = session->lane_state;

    udp_tx_flush(lane_state->udp_tx); /* it may point to our paths */
    if (session->frozen)
        watch_stop(lane_state->lane, &udp->upstream);
    watch_close(lane_state->lane, &udp->upstream);
    table_remove(&lane_state->udp_sessions, &udp->entry);
    listener_drop_udp_session(udp->listener);
    session_finish(session, reason);
    free(udp);
}

static void check_quiet(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    uint64_t quiet_ms = lane_now_ms(session_lane(session)) - session->active_ms;
    uint64_t limit_ms = session_config(session)->udp_idle_ms;
    bool draining = session->lane_state->draining;

    if (draining && (limit_ms == 0 || limit_ms > DRAIN_QUIET_MS))
        limit_ms = DRAIN_QUIET_MS;
    if (limit_ms == 0)
        return;
    if (quiet_ms >= limit_ms)
        close_session(session, draining ? CLOSE_STOPPED : CLOSE_IDLE_TIMEOUT);
    else
        timer_start(session_lane(session), timer, limit_ms - quiet_ms, check_quiet);
}

static void drain(struct session *session)
{
    check_quiet(&session->timer);
}

static const char *state_name(const struct session *session)
{
    (void)session;
    return "open";
}

/* Takes over the descriptor. Returns 0 or a negative errno. */
static int attach_upstream(struct udp_session *udp, int fd, bool sends_header)
{
    struct session *session = &udp->session;
    const struct udp_key *key = &udp->key;
    struct proxy_header own = {key->peer, key->local};

    udp->upstream.fd = fd;
    udp->to_upstream =
        (struct udp_path){.fd = fd, .prefix = udp->header, .failed = upstream_path_failed};
    if (sends_header)
        udp->to_upstream.prefix_size = (uint16_t)proxy_write(
            udp->header, 2, SOCK_DGRAM, key_size(key) == sizeof *key ? &key->named : &own);
    return watch_start(session_lane(session), &udp->upstream, EPOLLIN, on_upstream);
}

/* Returns CLOSE_FINISHED when the session has its socket, and otherwise why it must end. */
static enum close_reason connect_upstream(struct udp_session *udp,
                                          const struct balance_request *request,
                                          struct tried *tried)
{
    struct session *session = &udp->session;
    union ip addresses[ADDRESSES_TRIED];

    do {
        unsigned count = upstream_order(session->chosen, request, addresses, ADDRESSES_TRIED);
        for (unsigned i = 0; i < count; i++) {
            session->upstream = addresses[i];
            if (session_would_loop(session, &addresses[i], &udp->key.local))
                return CLOSE_LOOP;
            int fd = socket_connect(&addresses[i], SOCK_DGRAM, &request->settings->source, false);
            if (fd >= 0) {
                socket_enable_recverr(fd, addresses[i].sa.sa_family);
                session->chosen->opened++;
                return attach_upstream(udp, fd, request->settings->send_proxy) < 0
                           ? CLOSE_NO_RESOURCES
                           : CLOSE_FINISHED;
            }
            note_upstream(udp, fd);
        }
    } while (
        session_choose(session, endpoint_udp_group(session->admission.endpoint), request, tried));
    return CLOSE_CONNECT_FAILED;
}

/* Returns NULL when out of memory. */
static struct udp_session *create(struct lane_state *lane_state, const struct udp_key *key,
                                  bool sends_header)
{
    struct udp_session *udp = calloc(1, sizeof *udp + (sends_header ? PROXY_WRITE_MAX : 0));

    if (!udp)
        return NULL;
    udp->key = *key;
    udp->upstream.fd = -1;
    if (table_add(&lane_state->udp_sessions, &udp->entry, &udp->key, key_size(key)) == 0)
        return udp;
    free(udp);
    return NULL;
}

static const union ip *client_of(const struct udp_key *key)
{
    return key_size(key) == sizeof *key ? &key->named.client : &key->peer;
}

static void on_frozen(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
}

/* Changing a watch cannot fail, as starting one again could. Edge-triggered, it stays quiet. */
static void retarget(struct udp_session *udp, uint32_t events, watch_ready *ready)
{
    if (udp->upstream.fd < 0)
        return;
    watch_moved(session_lane(&udp->session), &udp->upstream, ready);
    watch_rearm(session_lane(&udp->session), &udp->upstream, events);
}

static bool freeze(struct session *session)
{
    retarget(CONTAINER_OF(session, struct udp_session, session), EPOLLET, on_frozen);
    timer_cancel(session_lane(session), &session->timer);
    session->frozen = true;
    return true;
}

/* Its datagrams may be waiting in the listener, so it does not expire before they are read. */
static void thaw(struct session *session)
{
    session->frozen = false;
    retarget(CONTAINER_OF(session, struct udp_session, session), EPOLLIN, on_upstream);
    timer_start(session_lane(session), &session->timer, THAW_GRACE_MS, check_quiet);
}

static void begin(struct udp_session *udp, struct listener *listener,
                  const struct admission *admission, uint64_t id)
{
    static const struct session_kind kind = {PROTOCOL_UDP, close_session, state_name,
                                             drain,        freeze,        thaw};
    uint64_t idle_ms = admission->endpoint->config->udp_idle_ms;

    session_begin(&udp->session, &kind, listener->lane_state, admission, client_of(&udp->key), id);
    udp->listener = listener;
    listener->udp_sessions++;
    udp->to_client = (struct udp_path){
        .fd = listener->watch.fd,
        .to = &udp->key.peer,
        .from = ip_is_wildcard(&listener->binding->spec.address) ? &udp->key.local : NULL,
        .failed = client_path_failed,
    };
    if (idle_ms > 0)
        timer_start(listener->lane_state->lane, &udp->session.timer, idle_ms, check_quiet);
}

struct udp_session *udp_session_adopt(struct listener *listener, const struct udp_key *key,
                                      const struct admission *admission, uint64_t id, int fd,
                                      bool sends_header)
{
    struct udp_session *udp = create(listener->lane_state, key, sends_header);

    if (!udp)
        return NULL;
    begin(udp, listener, admission, id);
    if (fd >= 0 && attach_upstream(udp, fd, sends_header) < 0)
        return NULL;
    freeze(&udp->session);
    return udp;
}

struct udp_session *udp_session_open(struct listener *listener, const struct udp_key *key)
{
    struct lane_state *lane_state = listener->lane_state;
    struct endpoint *endpoint = listener->serving.endpoint;
    const struct endpoint_config *config = endpoint->config;
    struct admission admission = {.endpoint = endpoint};
    struct upstream_group *group = endpoint_udp_group(endpoint);
    struct balance_request request = {group ? group_settings(group) : NULL, client_of(key),
                                      listener->serving.port_offset, true,
                                      lane_now_ms(lane_state->lane)};
    struct tried tried = {0};

    if (!admission_enter(lane_state, lane_state, &admission, PROTOCOL_UDP, &key->peer,
                         request.client))
        return NULL;
    struct upstream *chosen = group ? group_choose(group, &request, &tried) : NULL;
    bool has_way = chosen || config->echo;
    struct udp_session *udp =
        has_way ? create(lane_state, key, chosen && request.settings->send_proxy) : NULL;
    if (!udp) {
        upstream_leave(chosen);
        admission_refuse(lane_state, endpoint, PROTOCOL_UDP,
                         has_way ? REFUSAL_MEMORY : REFUSAL_NO_UPSTREAM, request.client);
        admission_leave(lane_state, &admission, PROTOCOL_UDP);
        return NULL;
    }
    begin(udp, listener, &admission, 0);
    udp->session.chosen = chosen;

    enum close_reason failure = chosen ? connect_upstream(udp, &request, &tried) : CLOSE_FINISHED;
    if (failure == CLOSE_FINISHED)
        return udp;
    close_session(&udp->session, failure);
    return NULL;
}
