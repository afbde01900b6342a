#include "session/tcp/relay.h"

#include "net/socket.h"
#include "session/throttle.h"

#include <sys/param.h>

enum {
    /* How long a reset waits behind bytes that the other side is not taking. */
    RESET_TIMEOUT_MS = 2000,
    /* No event says that a send buffer has emptied, so a failing session looks. */
    FAILING_LOOK_MS = 10,
    FAILING_SLOWED_LOOK_MS = 250,
    /* A stream that moved this lately is in full flow, even if no byte happens to be with us. */
    FLOWING_MS = 250,
    KEEP_ALIVE_DELAY_MS = 1000,
    /* With more traffic the kernel enlarges a socket's buffers, and they would stay large. */
    REUSABLE_BYTES_MAX = 64 << 10,
};

static void on_timer(struct timer *timer);

static struct stream *sink_of(struct relay *relay, unsigned side)
{
    return &relay->streams[relay->echo ? side : !side];
}

void relay_destroy(struct relay *relay, enum close_reason reason, bool reset)
{
    for (unsigned side = 0; side < relay_side_count(relay); side++) {
        struct stream *stream = &relay->streams[side];
        struct lane *lane = session_lane(&relay->session);

        flow_clear(&relay->flows[side], relay->session.lane_state);
        /* The sockets of a frozen session, and how they will close, are another process's. */
        if (relay->session.frozen) {
            watch_stop(lane, &stream->watch);
            watch_close(lane, &stream->watch);
        }
        stream_close(stream, lane, reset);
    }
    session_finish(&relay->session, reason);
    free(relay->server_name);
    free(relay);
}

/* Whether a clean close would make a stream that we cut look complete. */
static bool is_in_mid_stream(struct relay *relay)
{
    for (unsigned side = 0; side < relay_side_count(relay); side++) {
        const struct flow *flow = &relay->flows[side];
        if (flow->state != FLOW_ENDED &&
            (flow_holds_bytes(flow) || stream_has_unread(&relay->streams[side]) ||
             stream_has_undelivered(sink_of(relay, side))))
            return true;
    }
    return relay->state == RELAY_FAILING;
}

static bool flowed_during_drain(const struct session *session)
{
    return session->bytes[SIDE_CLIENT] + session->bytes[SIDE_UPSTREAM] > 0 &&
           session->active_ms >= session->lane_state->shared->drain_started_ms &&
           lane_now_ms(session_lane(session)) - session->active_ms < FLOWING_MS;
}

static void cut(struct session *session, enum close_reason reason)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);

    relay_destroy(relay, reason,
                  session->frozen || reason == CLOSE_KILLED || reason == CLOSE_BLOCKED ||
                      reason == CLOSE_UPSTREAM_DOWN || is_in_mid_stream(relay) ||
                      (reason == CLOSE_STOPPED && flowed_during_drain(session)));
}

static enum side failed_side(const struct relay *relay)
{
    return relay->streams[SIDE_CLIENT].fault != STREAM_OK ? SIDE_CLIENT : SIDE_UPSTREAM;
}

static enum close_reason failure_reason(const struct relay *relay)
{
    return failed_side(relay) == SIDE_CLIENT ? CLOSE_CLIENT_RESET : CLOSE_UPSTREAM_RESET;
}

/* Whether all that the failed side sent has reached the other, or never can. */
static bool failure_is_due(struct relay *relay)
{
    enum side side = failed_side(relay);

    return relay->flows[side].state != FLOW_OPEN && !stream_has_undelivered(sink_of(relay, side));
}

/* How long the session may be quiet in its present state; 0 is for ever. */
static uint64_t timeout_ms(const struct relay *relay)
{
    const struct endpoint_core *endpoint = session_endpoint(&relay->session);
    const struct stream *failed = &relay->streams[failed_side(relay)];

    if (relay->state == RELAY_OPEN)
        return endpoint->tcp_idle_ms;
    /* A TLS peer that has sent FIN without close_notify still wants its bytes delivered. */
    if (relay->state == RELAY_FAILING && failed->fault == STREAM_RESET && !failed->end_seen)
        return RESET_TIMEOUT_MS;
    return endpoint->half_close_ms > 0 ? endpoint->half_close_ms : endpoint->tcp_idle_ms;
}

/* Whether it is a bandwidth cap that holds bytes back. The session is then not quiet. */
static bool is_slowed(const struct relay *relay)
{
    for (unsigned side = 0; side < relay_side_count(relay); side++)
        if (relay->flows[side].state == FLOW_OPEN && throttle_is_waiting(&relay->session, side))
            return true;
    return false;
}

static void arm_timer(struct relay *relay, uint64_t quiet_ms)
{
    struct session *session = &relay->session;
    uint64_t limit_ms = timeout_ms(relay);
    uint64_t delay_ms = limit_ms > 0 ? limit_ms - quiet_ms : UINT64_MAX;

    if (relay->state == RELAY_FAILING)
        delay_ms = MIN(delay_ms,
                       is_slowed(relay) ? FAILING_SLOWED_LOOK_MS : FAILING_LOOK_MS + quiet_ms / 4);
    if (relay->keep_alive_pending)
        delay_ms = MIN(delay_ms, KEEP_ALIVE_DELAY_MS);
    if (delay_ms == UINT64_MAX)
        timer_cancel(session_lane(session), &session->timer);
    else
        timer_start(session_lane(session), &session->timer, delay_ms, on_timer);
}

static void on_timer(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, session.timer);
    uint64_t now_ms = lane_now_ms(session_lane(&relay->session));
    uint64_t quiet_ms = is_slowed(relay) ? 0 : now_ms - relay->session.active_ms;
    uint64_t limit_ms = timeout_ms(relay);

    if (relay->keep_alive_pending)
        socket_keep_alive(relay->streams[SIDE_UPSTREAM].watch.fd);
    relay->keep_alive_pending = false;

    /* A slow reader can be emptying the kernel's buffer for a long time without waking us. */
    for (unsigned side = 0; side < relay_side_count(relay) && quiet_ms >= limit_ms; side++) {
        uint64_t sent_ago_ms = stream_sent_ago_ms(&relay->streams[side]);
        quiet_ms = MIN(quiet_ms, sent_ago_ms);
    }
    bool expired = limit_ms > 0 && quiet_ms >= limit_ms;

    if (relay->state == RELAY_FAILING && (expired || failure_is_due(relay)))
        relay_destroy(relay, failure_reason(relay), true);
    else if (expired)
        cut(&relay->session,
            relay->state == RELAY_OPEN ? CLOSE_IDLE_TIMEOUT : CLOSE_HALF_CLOSE_TIMEOUT);
    else
        arm_timer(relay, quiet_ms);
}

static bool all_flows_ended(const struct relay *relay)
{
    return relay->flows[SIDE_CLIENT].state == FLOW_ENDED &&
           (relay->echo || relay->flows[SIDE_UPSTREAM].state == FLOW_ENDED);
}

static void offer_upstream_socket(struct relay *relay)
{
    struct session *session = &relay->session;
    struct stream *upstream = &relay->streams[SIDE_UPSTREAM];

    if (session->bytes[SIDE_CLIENT] + session->bytes[SIDE_UPSTREAM] <= REUSABLE_BYTES_MAX &&
        stream_can_reconnect(upstream))
        socket_pool_offer(&session->lane_state->tcp_sockets,
                          &(struct socket_kind){.address = session->upstream}, &upstream->watch);
}

/* Draws the consequences of a flow that is no longer open. It may close the session. */
static void settle(struct relay *relay)
{
    bool failed = relay->streams[failed_side(relay)].fault != STREAM_OK;
    enum relay_state state = failed ? RELAY_FAILING : RELAY_HALF_CLOSED;

    if (all_flows_ended(relay)) {
        offer_upstream_socket(relay);
        relay_destroy(relay, CLOSE_FINISHED, false);
    } else if (failed && failure_is_due(relay)) {
        relay_destroy(relay, failure_reason(relay), true);
    } else if (relay->state != state) {
        relay->state = state;
        relay->session.active_ms = lane_now_ms(session_lane(&relay->session));
        arm_timer(relay, 0);
    }
}

/* Returns false when the flow stopped for a cause of our own: lack of memory. */
static bool pump(struct relay *relay, unsigned side)
{
    struct session *session = &relay->session;
    struct flow *flow = &relay->flows[side];
    struct stream *source = &relay->streams[side];
    struct stream *sink = sink_of(relay, side);
    struct flow_progress progress;
    struct meter *meter;

    if (!throttle_applies(session))
        progress = flow_pump(flow, source, sink, session->lane_state);
    else if ((meter = throttle_meter(session, side)))
        progress = flow_pump_metered(flow, source, sink, session->lane_state, meter);
    else
        return false;

    if (progress.delivered > 0) {
        session_count(session, side, progress.delivered);
        if (relay->echo)
            session_count(session, SIDE_UPSTREAM, progress.delivered);
    }
    if (progress.unfinished)
        return watch_rearm(session_lane(session), &source->watch, STREAM_EVENTS) == 0;
    /* The last end is passed on by the close. */
    if (flow->state == FLOW_ENDED && !all_flows_ended(relay))
        stream_end(sink);
    return flow->state != FLOW_BROKEN || sink->fault != STREAM_OK;
}

static void advance(struct relay *relay)
{
    bool closing = false;

    for (unsigned side = 0; side < relay_side_count(relay); side++) {
        struct flow *flow = &relay->flows[side];
        if (flow_can_move(flow, &relay->streams[side], sink_of(relay, side)) &&
            !pump(relay, side)) {
            relay_destroy(relay, CLOSE_NO_RESOURCES, true);
            return;
        }
        closing |= flow->state != FLOW_OPEN || relay->streams[side].fault != STREAM_OK;
    }
    if (closing)
        settle(relay);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_CLIENT].watch);

    stream_note(&relay->streams[SIDE_CLIENT], events);
    advance(relay);
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_UPSTREAM].watch);

    stream_note(&relay->streams[SIDE_UPSTREAM], events);
    advance(relay);
}

static void resume(struct session *session)
{
    session->active_ms = lane_now_ms(session_lane(session));
    advance(CONTAINER_OF(session, struct relay, session));
}

static const char *state_name(const struct session *session)
{
    static const char *const names[] = {
        [RELAY_OPEN] = "open", [RELAY_HALF_CLOSED] = "half_closed", [RELAY_FAILING] = "failing"};

    return names[CONTAINER_OF(session, struct relay, session)->state];
}

static const char *server_name(const struct session *session)
{
    return CONTAINER_OF(session, struct relay, session)->server_name;
}

static bool freeze(struct session *session)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);

    for (unsigned side = 0; side < relay_side_count(relay); side++)
        if (relay->streams[side].layer ||
            !flow_empty_pipe(&relay->flows[side], session->lane_state))
            return false;
    for (unsigned side = 0; side < relay_side_count(relay); side++)
        watch_moved(session_lane(session), &relay->streams[side].watch, stream_defer_events);
    timer_cancel(session_lane(session), &session->timer);
    throttle_clear(session);
    session->frozen = true;
    return true;
}

static void thaw(struct session *session)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);
    uint64_t quiet_ms = lane_now_ms(session_lane(session)) - session->active_ms;

    session->frozen = false;
    for (unsigned side = 0; side < relay_side_count(relay); side++) {
        struct stream *stream = &relay->streams[side];
        watch_moved(session_lane(session), &stream->watch,
                    side == SIDE_CLIENT ? on_client : on_upstream);
        if (relay->closes_cleanly)
            socket_reset_on_close(stream->watch.fd, true);
        stream_note_deferred(stream);
    }
    relay->closes_cleanly = false;
    arm_timer(relay, MIN(quiet_ms, timeout_ms(relay)));
    advance(relay);
}

const struct session_kind relay_kind = {.protocol = PROTOCOL_TCP,
                                        .close = cut,
                                        .state = state_name,
                                        .server_name = server_name,
                                        .resume = resume,
                                        .freeze = freeze,
                                        .thaw = thaw};

static bool lacks_keep_alive(const struct relay *relay)
{
    return !relay->echo && !relay->streams[SIDE_UPSTREAM].is_unix;
}

int relay_adopt(struct relay *relay)
{
    int error = 0;

    relay->session.frozen = true;
    relay->keep_alive_pending = lacks_keep_alive(relay);
    for (unsigned side = 0; side < relay_side_count(relay) && !error; side++)
        error = watch_start(session_lane(&relay->session), &relay->streams[side].watch,
                            STREAM_EVENTS, stream_defer_events);
    return error;
}

void relay_start(struct relay *relay)
{
    struct lane *lane = session_lane(&relay->session);

    relay->keep_alive_pending = lacks_keep_alive(relay);
    relay->session.active_ms = lane_now_ms(lane);
    for (unsigned side = 0; side < relay_side_count(relay); side++) {
        struct watch *watch = &relay->streams[side].watch;
        watch_ready *ready = side == SIDE_CLIENT ? on_client : on_upstream;
        if (watch_is_active(watch)) {
            watch_moved(lane, watch, ready);
        } else if (watch_start(lane, watch, STREAM_EVENTS, ready) < 0) {
            relay_destroy(relay, CLOSE_NO_RESOURCES, true);
            return;
        }
    }
    arm_timer(relay, 0);
    advance(relay);
}
