#include "session/udp/session.h"

#include "server/binding.h"
#include "upstream/order.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum {
    DRAIN_QUIET_MS = 1000,
    ADDRESSES_TRIED = 4,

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
                session_endpoint(session)->name, ip_format(&session->client).text,
                failure_of_call(error).text);
}

/* A reply is noted as a success. Health is judged by the settings that are now in force. */
static void note_upstream(struct udp_session *udp, struct failure failure)
{
    struct session *session = &udp->session;
    const struct endpoint *endpoint = udp->listener->serving.endpoint;
    const struct upstream_group *group = endpoint ? endpoint_udp_group(endpoint) : NULL;

    if (failure.error)
        session_log_unreachable(session, failure);
    if (!group || !session->chosen)
        return;

    struct balance_request request = session_balance_request(session, group, 0);
    upstream_note_attempt(session->chosen, &request, &session->upstream, failure);
}

void udp_log_overflow(int fd, const union ip *address)
{
    static struct log_limit limit;

    log_line_limited(
        &limit, LOG_LEVEL_WARNING, "lost datagrams of %s, since the receive buffer was full%s",
        ip_format(address).text, socket_has_small_buffer(fd) ? "; " BUFFER_REMEDY : "");
}

static void client_path_failed(struct udp_path *path, int error, size_t dropped)
{
    drop(&CONTAINER_OF(path, struct udp_session, to_client)->session, DROP_SEND_FAILED, dropped,
         error);
}

/* What ICMP says is judged when it is taken from the error queue, which has its type. */
static void upstream_path_failed(struct udp_path *path, int error, size_t dropped)
{
    struct udp_session *udp = CONTAINER_OF(path, struct udp_session, to_upstream);

    drop(&udp->session, DROP_SEND_FAILED, dropped, error);
    udp->send_failed |= failure_of_call(error).blame == BLAME_ROUTE;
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
        session->admission.source ? session_endpoint(session)->datagram_rate_per_source : 0;
    bool echo = udp->upstream.fd < 0;

    if (side == SIDE_CLIENT && rate > 0 && !keep_to_rate(session, rate, &passed))
        return;
    count_run(session, side, &passed);
    if (side == SIDE_UPSTREAM) {
        udp->unanswered_since_ms = 0;
        udp->reviewed_ms = 0;
    } else if (udp->unanswered_since_ms == 0) {
        udp->unanswered_since_ms = session->active_ms;
    }
    if (echo)
        count_run(session, SIDE_UPSTREAM, &passed);
    udp_tx_add(session->lane_state->udp_tx,
               side == SIDE_CLIENT && !echo ? &udp->to_upstream : &udp->to_client, &passed);
}

bool udp_session_upstream_is_up(struct udp_session *udp)
{
    struct upstream *chosen = udp->session.chosen;

    if (!chosen)
        return true;

    unsigned epoch = chosen->epoch;
    /* A name that was removed before an upgrade has no addresses here. */
    if (udp->epoch != epoch &&
        (chosen->host_count == 0 || upstream_host_is_up(chosen, &udp->session.upstream)))
        udp->epoch = epoch;
    return udp->epoch == epoch;
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct udp_session *udp = CONTAINER_OF(watch, struct udp_session, upstream);
    struct session *session = &udp->session;
    const struct udp_message *messages;
    struct failure failure = events & EPOLLERR ? failure_take_icmp(watch->fd) : (struct failure){0};

    if (failure.error)
        note_upstream(udp, failure);

    int count = lane_state_receive(session->lane_state, watch->fd, &udp->rx_hint, &messages);
    if (count <= 0)
        return;
    if (!udp_session_upstream_is_up(udp))
        note_upstream(udp, (struct failure){0});
    for (int i = 0; i < count; i++) {
        if (messages[i].truncated)
            drop(session, DROP_TRUNCATED, 1, -EMSGSIZE);
        else
            udp_session_pass(udp, SIDE_UPSTREAM, &messages[i].run);
    }
    uint32_t lost = messages[count - 1].overflows == udp->overflows
                        ? 0
                        : udp_rx_new_overflows(&udp->overflows, &messages[count - 1]);
    if (lost > 0) {
        counter_add(&session->counters->dropped[DROP_OVERFLOW], lost);
        udp_log_overflow(watch->fd, &session->upstream);
    }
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
    uint64_t limit_ms = session_endpoint(session)->udp_idle_ms;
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

                session->chosen->opened++;
                return attach_upstream(udp, fd, request->settings->send_proxy) < 0
                           ? CLOSE_NO_RESOURCES
                           : CLOSE_FINISHED;
            }
            note_upstream(udp, failure_of_call(fd));
        }
    } while (session_choose(session, endpoint_udp_group(udp->listener->serving.endpoint), request,
                            tried));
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
    static const struct session_kind kind = {
        .protocol = PROTOCOL_UDP,
        .close = close_session,
        .state = state_name,
        .drain = drain,
        .freeze = freeze,
        .thaw = thaw,
    };
    uint64_t idle_ms = admission->core->udp_idle_ms;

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
    struct admission admission;
    struct upstream_group *group = endpoint_udp_group(endpoint);
    struct balance_request request = {group ? group_settings(group) : NULL, client_of(key),
                                      listener->serving.port_offset, true,
                                      lane_now_ms(lane_state->lane)};
    struct tried tried = {0};

    if (!admission_enter(lane_state, lane_state, endpoint, &admission, PROTOCOL_UDP, &key->peer,
                         request.client))
        return NULL;
    struct upstream *chosen = group ? group_choose(group, &request, &tried) : NULL;
    bool has_way = chosen || config->echo;
    struct udp_session *udp =
        has_way ? create(lane_state, key, chosen && request.settings->send_proxy) : NULL;
    if (!udp) {
        upstream_leave(chosen);
        admission_refuse(lane_state, endpoint->core, PROTOCOL_UDP,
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
