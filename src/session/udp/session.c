#include "session/udp/session.h"

#include "net/socket.h"
#include "server/binding.h"
#include "session/throttle.h"
#include "session/udp/evict.h"
#include "session/udp/exchange.h"
#include "session/udp/internal.h"
#include "session/udp/offload.h"
#include "session/udp/upstream_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    DRAIN_QUIET_MS = 1000,
    THAW_GRACE_MS = 100,
};

size_t udp_key_size(const struct udp_key *key)
{
    return key->named.client.sa.sa_family == AF_UNSPEC ? offsetof(struct udp_key, named)
                                                       : sizeof *key;
}

struct proxy_header udp_key_header(const struct udp_key *key)
{
    return udp_key_size(key) == sizeof *key ? key->named
                                            : (struct proxy_header){key->peer, key->local};
}

const union ip *udp_key_client(const struct udp_key *key)
{
    return udp_key_size(key) == sizeof *key ? &key->named.client : &key->peer;
}

void udp_session_drop(const struct session *session, enum drop_reason reason, size_t count,
                      int error)
{
    counter_add(&session->counters->dropped[reason], count);
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": dropped a datagram of %s: %s",
                session_endpoint(session)->name, ip_format(&session->client).text,
                failure_of_call(error).text);
}

static void client_path_failed(struct udp_path *path, int error, size_t dropped)
{
    udp_session_drop(&CONTAINER_OF(path, struct udp_session, to_client)->session, DROP_SEND_FAILED,
                     dropped, error);
}

static void count_run(struct session *session, enum side side, const struct datagram_run *run)
{
    session_count(session, side, run->size);
    counter_add(&session->counters->datagrams[side], datagram_run_count(run));
}

bool udp_keep_to_rate(const struct admission *admission, struct counters *counters, uint64_t now_ms,
                      struct datagram_run *run)
{
    uint32_t rate = admission->source ? admission->core->datagram_rate_per_source : 0;

    if (rate == 0)
        return true;

    size_t count = datagram_run_count(run);
    size_t allowed = source_limits_take_datagrams(admission->source, rate, count, now_ms);
    counter_add(&counters->dropped[DROP_RATE], count - allowed);
    run->size = MIN(run->size, allowed * run->segment);
    return allowed > 0;
}

/* Cuts the run down to its first datagrams, and returns whether any are left. */
static bool drop_over_cap(struct counters *counters, struct datagram_run *run, size_t allowed)
{
    counter_add(&counters->dropped[DROP_BANDWIDTH], datagram_run_count(run) - allowed);
    run->size = MIN(run->size, allowed * run->segment);
    return allowed > 0;
}

bool udp_keep_to_bandwidth(struct lane_state *lane_state, const struct endpoint_core *core,
                           const union ip *client, enum side side, struct datagram_run *run)
{
    return drop_over_cap(stats_counters(core->stats, lane_state->index, PROTOCOL_UDP), run,
                         bandwidth_take_datagrams(core->bandwidth, client, side, run,
                                                  lane_now_ms(lane_state->lane)));
}

/* A flow takes turns with other sessions. An exchange would be over before its turn came. */
static bool keep_to_caps(struct session *session, enum side side, struct datagram_run *run)
{
    if (session->kind == &exchange_kind)
        return udp_keep_to_bandwidth(session->lane_state, session_endpoint(session),
                                     &session->client, side, run);

    struct meter *meter = throttle_meter(session, side);
    session->active_ms = lane_now_ms(session_lane(session));
    return drop_over_cap(session->counters, run, meter ? meter_take_datagrams(meter, run) : 0);
}

void udp_session_send(struct udp_session *udp, enum side side, struct datagram_run run)
{
    struct udp_tx *udp_tx = udp->session.lane_state->udp_tx;

    if (run.tos && !session_endpoint(&udp->session)->keep_tos)
        run.tos = 0;
    if (side == SIDE_UPSTREAM) {
        udp->unanswered_since_ms = 0;
        udp->reviewed_ms = 0;
        udp_tx_add(udp_tx, &udp->to_client, &run, NULL);
        return;
    }
    if (udp->unanswered_since_ms == 0)
        udp->unanswered_since_ms = udp->session.active_ms;
    if (udp->sends_header) {
        struct proxy_header header = udp_key_header(&udp->key);
        udp_tx_add(udp_tx, &udp->to_upstream, &run, &header);
    } else {
        udp_tx_add(udp_tx, &udp->to_upstream, &run, NULL);
    }
}

void udp_session_pass(struct udp_session *udp, enum side side, const struct datagram_run *run)
{
    struct session *session = &udp->session;
    struct datagram_run passed = *run;
    bool echo = udp->upstream.fd < 0;

    if (udp->offload)
        udp_offload_note(udp, side, run);

    if (side == SIDE_CLIENT && session->admission.source &&
        !udp_keep_to_rate(&session->admission, session->counters,
                          lane_now_ms(session_lane(session)), &passed))
        return;
    if (throttle_applies(session) && !keep_to_caps(session, side, &passed))
        return;
    count_run(session, side, &passed);
    if (echo)
        count_run(session, SIDE_UPSTREAM, &passed);
    if (udp->rank != RANK_STEADY)
        udp_rank_traffic(udp, side);
    udp_session_send(udp, echo ? SIDE_UPSTREAM : side, passed);
}

void udp_session_collect(struct session *session)
{
    struct udp_session *udp = CONTAINER_OF(session, struct udp_session, session);

    if (udp->offload)
        udp_offload_collect(udp);
}

static uint64_t idle_limit_ms(const struct session_kind *kind, const struct endpoint_core *core)
{
    return kind == &exchange_kind ? core->exchange_idle_ms : core->udp_idle_ms;
}

static void check_quiet(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);

    udp_session_collect(session);
    uint64_t quiet_ms = lane_now_ms(session_lane(session)) - session->active_ms;
    uint64_t limit_ms = idle_limit_ms(session->kind, session_endpoint(session));
    bool draining = session->lane_state->draining;

    if (draining && (limit_ms == 0 || limit_ms > DRAIN_QUIET_MS))
        limit_ms = DRAIN_QUIET_MS;
    if (limit_ms == 0)
        return;
    if (quiet_ms >= limit_ms)
        session_close(session, draining ? CLOSE_STOPPED : CLOSE_IDLE_TIMEOUT);
    else
        timer_start(session_lane(session), timer, limit_ms - quiet_ms, check_quiet);
}

void udp_session_drain(struct session *session)
{
    check_quiet(&session->timer);
}

const char *udp_session_state(const struct session *session)
{
    const struct udp_session *udp = CONTAINER_OF(session, struct udp_session, session);

    return udp->offload && udp_offload_is_active(udp) ? "offloaded" : "open";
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

bool udp_session_freeze(struct session *session)
{
    struct udp_session *udp = CONTAINER_OF(session, struct udp_session, session);

    if (udp->offload)
        udp_offload_end(udp);
    retarget(udp, EPOLLET, on_frozen);
    timer_cancel(session_lane(session), &session->timer);
    session->frozen = true;
    return true;
}

/* Its datagrams may be waiting in the listener, so it does not expire before they are read. */
void udp_session_thaw(struct udp_session *udp, watch_ready *ready)
{
    udp->session.frozen = false;
    retarget(udp, EPOLLIN, ready);
    timer_start(session_lane(&udp->session), &udp->session.timer, THAW_GRACE_MS, check_quiet);
}

/* Returns NULL when out of memory. */
static struct udp_session *begin(const struct session_kind *kind, size_t size,
                                 struct listener *listener, const struct udp_key *key,
                                 const struct admission *admission, uint64_t id)
{
    struct lane_state *lane_state = listener->lane_state;
    uint64_t idle_ms = idle_limit_ms(kind, admission->core);
    struct udp_session *udp =
        udp_holdings_queue(admission->core->udp, lane_state) ? malloc(size) : NULL;

    if (!udp)
        return NULL;
    *udp = (struct udp_session){
        .key = *key,
        .listener = listener,
        .to_client = {.fd = listener->watch.fd,
                      .to = &udp->key.peer,
                      .from =
                          ip_is_wildcard(&listener->binding->spec.address) ? &udp->key.local : NULL,
                      .failed = client_path_failed},
        .upstream.fd = -1,
        .rank = RANK_COUNT,
    };
    session_begin(&udp->session, kind, lane_state, admission, udp_key_client(key), id);
    listener->udp_sessions++;
    if (idle_ms > 0)
        timer_start(lane_state->lane, &udp->session.timer, idle_ms, check_quiet);
    return udp;
}

struct udp_session *udp_session_create(const struct session_kind *kind, size_t size,
                                       struct listener *listener, const struct udp_key *key,
                                       size_t route, struct upstream *entered, struct tried *tried)
{
    struct lane_state *lane_state = listener->lane_state;
    const struct endpoint *endpoint = listener->serving.endpoint;
    struct upstream_group *group = endpoint_group(endpoint, route);
    struct balance_request request = {group ? group_settings(group) : NULL, udp_key_client(key),
                                      listener->serving.port_offset, true,
                                      lane_now_ms(lane_state->lane)};
    struct admission admission;

    if (!admission_enter(lane_state, lane_state, endpoint, &admission, PROTOCOL_UDP, &key->peer,
                         request.client)) {
        upstream_leave(entered);
        return NULL;
    }

    struct upstream *chosen = group && !entered ? group_choose(group, &request, tried) : entered;
    bool has_way = chosen || endpoint->core->echo;
    struct udp_session *udp = has_way ? begin(kind, size, listener, key, &admission, 0) : NULL;
    if (udp) {
        udp->session.chosen = chosen;
        session_set_route(&udp->session, endpoint, route);
        udp->sends_header = group && group_settings(group)->send_proxy;
        return udp;
    }
    upstream_leave(chosen);
    admission_refuse(lane_state, endpoint->core, PROTOCOL_UDP,
                     has_way ? REFUSAL_MEMORY : REFUSAL_NO_UPSTREAM, request.client);
    admission_leave(lane_state, &admission, PROTOCOL_UDP);
    return NULL;
}

struct udp_session *udp_session_restore(const struct session_kind *kind, size_t size,
                                        const struct udp_adoption *adoption)
{
    struct udp_session *udp =
        begin(kind, size, adoption->listener, &adoption->key, &adoption->admission, adoption->id);

    if (!udp)
        return NULL;
    udp->sends_header = adoption->sends_header;
    udp_rank_set(udp, adoption->rank);
    if (adoption->fd >= 0) {
        upstream_socket_adopt(udp, adoption->fd);
        if (watch_start(session_lane(&udp->session), &udp->upstream, EPOLLET, on_frozen) < 0)
            return NULL;
    }
    udp_session_freeze(&udp->session);
    return udp;
}

void udp_session_destroy(struct udp_session *udp, enum close_reason reason,
                         const struct socket_kind *reusable)
{
    if (udp->offload)
        udp_offload_end(udp);
    udp_tx_finish_path(udp->session.lane_state->udp_tx, &udp->to_client);
    upstream_socket_close(udp, reusable);
    udp_rank_set(udp, RANK_COUNT);
    listener_drop_udp_session(udp->listener);
    session_finish(&udp->session, reason);
    free(udp);
}
