#include "session/tcp/setup.h"

#include "base/text.h"
#include "session/tcp/attempt.h"
#include "session/tcp/preread.h"
#include "session/tcp/queue.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    /* Most sessions are connected sooner, and never pay for watching the client twice. */
    WATCH_CLIENT_AFTER_MS = 250
};

/* From here on it is a relay. Out of memory, the log goes without the server name. */
static void end_setup(struct setup *setup)
{
    setup->relay->server_name = *setup->hello.name ? strdup(setup->hello.name) : NULL;
    setup->relay->session.kind = &relay_kind;
    queue_clear(&setup->origin.tlvs);
    endpoint_release(setup->endpoint);
    free(setup);
}

/* The client has been served nothing, which must not look like an empty answer. */
static void abandon(struct session *session, enum close_reason reason)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);

    coroutine_abandon(&relay->setup->coroutine);
    end_setup(relay->setup);
    relay_destroy(relay, reason, true);
}

static const char *state_name(const struct session *session)
{
    return CONTAINER_OF(session, struct relay, session)->setup->state;
}

static const char *server_name(const struct session *session)
{
    const char *name = CONTAINER_OF(session, struct relay, session)->setup->hello.name;

    return *name ? name : NULL;
}

/*
 * What a client has sent before a clean end is still delivered, however it left after that. One
 * that ends without a word leaves the queue, unless the wait is only for a first check.
 */
static bool has_given_up(const struct setup *setup)
{
    const struct stream *client = client_of(setup);

    if (client->fault == STREAM_RESET)
        return true;
    return (client->fault == STREAM_GONE ||
            (setup->place && stream_has_ended(client) &&
             !group_awaits_verdict(setup->group, lane_now_ms(session_lane(session_of(setup)))))) &&
           !stream_has_unread(client);
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_CLIENT].watch);

    stream_note(&relay->streams[SIDE_CLIENT], events);
    if (relay->setup->is_slow && has_given_up(relay->setup))
        abandon(&relay->session, CLOSE_CLIENT_RESET);
    else
        branch_finish(&relay->setup->wakeup);
}

/* If that fails, a client that leaves is noticed only when the attempts are over. */
static void watch_slow_client(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, session.timer);
    struct watch *watch = &relay->streams[SIDE_CLIENT].watch;

    relay->setup->is_slow = true;
    if (watch_is_active(watch))
        watch_rearm(session_lane(&relay->session), watch, STREAM_EVENTS);
    else
        watch_start(session_lane(&relay->session), watch, STREAM_EVENTS, on_client);
}

/* Begins to wait for an event, within what is left of handshake_timeout or detect_timeout. */
static int begin_waiting(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct lane *lane = session_lane(session);
    struct watch *watch = &client_of(setup)->watch;
    uint64_t limit_ms = setup->endpoint->config->handshake_ms;
    uint64_t spent_ms = lane_now_ms(lane) - setup->handshake_began_ms;
    uint64_t silent_at_ms = setup->header_ms + setup->endpoint->config->detect_ms;

    if (limit_ms > 0 && spent_ms >= limit_ms)
        return -ETIMEDOUT;
    int error = watch_is_active(watch) ? 0 : watch_start(lane, watch, STREAM_EVENTS, on_client);
    if (error)
        return error;
    branch_begin(&setup->wakeup, &setup->coroutine, NULL);
    if ((setup->route == ROUTE_UNSETTLED || setup->awaits_name) && spent_ms < silent_at_ms &&
        (limit_ms == 0 || silent_at_ms < limit_ms))
        limit_ms = silent_at_ms;
    if (limit_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, lane, limit_ms - spent_ms);
    return 0;
}

/* Repeats a step while it returns -EAGAIN, and leaves its result or -ETIMEDOUT in `error`. */
#define AWAIT_STEP(setup, error, step)                                                             \
    while (((error) = (step)) == -EAGAIN && !((error) = begin_waiting(setup)))                     \
    AWAIT_FIRST_OF(&(setup)->coroutine)

static int continue_handshake(struct setup *setup, enum side side)
{
    return tls_handshake(&setup->relay->streams[side], session_lane(session_of(setup)),
                         &setup->wakeup);
}

static bool enter_route(struct setup *setup)
{
    struct session *session = session_of(setup);
    char quoted[2 * HELLO_NAME_BYTES];

    setup->group = endpoint_group(setup->endpoint, setup->route);
    session_set_route(session, setup->endpoint, setup->route);
    if (!setup->group)
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": no route for server name \"%s\" from %s",
                    session_endpoint(session)->name,
                    text_quote(quoted, sizeof quoted, setup->hello.name),
                    ip_format(&session->client).text);
    return setup->group;
}

static int accept_tls(struct setup *setup)
{
    struct tls_contexts contexts;

    if (!share_take(share_of(setup), RESOURCE_CLIENT_HANDSHAKES, 1))
        return -EAGAIN;
    contexts.count = tls_config_contexts(&settings_of(setup)->tls, setup->hello.name, contexts.list,
                                         ARRAY_LENGTH(contexts.list));
    return tls_accept(client_of(setup), share_of(setup), &contexts, setup->endpoint->core->name);
}

static void give_up(struct setup *setup, enum close_reason reason)
{
    if (reason == CLOSE_NO_UPSTREAM)
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": " NO_UPSTREAM_CAUSE,
                    setup->endpoint->core->name);
    abandon(session_of(setup), reason);
}

static void start_relaying(struct setup *setup)
{
    struct relay *relay = setup->relay;

    /* They go on at once, without waiting for an event to say so again. */
    client_of(setup)->readable |= setup->has_unread;
    end_setup(setup);
    relay_start(relay);
}

static void set_up(struct coroutine *coroutine)
{
    struct setup *setup = CONTAINER_OF(coroutine, struct setup, coroutine);
    struct relay *relay = setup->relay;
    struct session *session = &relay->session;
    const struct endpoint_config *config = setup->endpoint->config;
    enum close_reason reason;
    int error = 0;

    COROUTINE (coroutine) {
        if (setup->origin.awaits_header) {
            AWAIT_STEP(setup, error, preread_read_header(setup));
            if (error)
                return abandon(session, preread_header_failure(relay, error));
            setup->origin.awaits_header = false;
            setup->header_ms = lane_now_ms(session_lane(session)) - setup->handshake_began_ms;
            if (!admission_screen(session->lane_state, config, &session->admission, PROTOCOL_TCP,
                                  &session->client))
                return abandon(session, CLOSE_REFUSED);
        } else if (blocklist_refuses(&session->lane_state->shared->blocklist, &session->client)) {
            /* The block came while the connection was on its way to this lane. */
            return abandon(session, CLOSE_BLOCKED);
        }
        if (config->route_index) {
            setup->route = ROUTE_UNSETTLED;
            AWAIT_STEP(setup, error, preread_choose_route(setup));
            if (error)
                return abandon(session, preread_route_failure(setup, error));
        }
        if (!config->echo && !enter_route(setup))
            return abandon(session, CLOSE_NO_ROUTE);

        if (settings_of(setup)->tls.count > 0) {
            if (!setup->has_hello)
                AWAIT_STEP(setup, error, preread_read_hello(relay, &setup->hello));
            if (!error && !(error = accept_tls(setup)))
                AWAIT_STEP(setup, error, continue_handshake(setup, SIDE_CLIENT));
            if (error)
                return abandon(session, preread_tls_failure(relay, error));
            counter_add(&session->counters->handshakes[tls_was_resumed(client_of(setup))], 1);
        } else if (route_settings_send_tlvs(settings_of(setup)) && !setup->has_hello) {
            /* The session goes on without a name if no whole hello comes. */
            setup->awaits_name = true;
            AWAIT_STEP(setup, error, preread_read_name(setup));
            if (client_of(setup)->fault == STREAM_RESET)
                return abandon(session, CLOSE_CLIENT_RESET);
            setup->awaits_name = false;
            error = 0;
        }
        if (config->echo)
            return start_relaying(setup);

        setup->state = "connecting";
        setup->failure = CLOSE_NO_UPSTREAM;
        timer_start(session_lane(session), &session->timer, WATCH_CLIENT_AFTER_MS,
                    watch_slow_client);
        for (;;) {
            if (!attempt_choose(setup)) {
                if (!setup->tried.may_wait)
                    return give_up(setup, setup->failure);
                if ((reason = queue_join(setup)) != CLOSE_FINISHED)
                    return abandon(session, reason);
                watch_slow_client(&session->timer);
                AWAIT_FIRST_OF(coroutine);
                if ((reason = queue_outcome(setup)) != CLOSE_FINISHED)
                    return give_up(setup, reason);
            }
            if (!attempt_order_addresses(setup))
                continue;
            if (attempt_would_loop(setup))
                return abandon(session, CLOSE_LOOP);
            attempt_connect(setup);
            AWAIT_FIRST_OF(coroutine);
            if (!attempt_connected(setup))
                continue;
            if (group_settings(setup->group)->send_proxy) {
                AWAIT_STEP(setup, error, attempt_send_header(setup));
                if (error)
                    return abandon(session, error == -ETIMEDOUT ? CLOSE_HANDSHAKE_TIMEOUT
                                                                : CLOSE_UPSTREAM_RESET);
            }
            if (group_settings(setup->group)->tls && !(error = attempt_start_tls(setup)))
                AWAIT_STEP(setup, error, continue_handshake(setup, SIDE_UPSTREAM));
            if (error == -EAGAIN)
                return abandon(session, preread_refuse_handshake(relay));
            if (attempt_settle(setup, error))
                return start_relaying(setup);
        }
    }
}

/* A connection that the upstream has accepted already must not be given up. */
static void catch_up(struct session *session)
{
    connector_poll(&CONTAINER_OF(session, struct relay, session)->setup->connector);
}

/* Nothing but a PROXY header has been taken from a plain client, so the rest can be done again. */
static bool freeze(struct session *session)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);
    struct setup *setup = relay->setup;
    struct lane *lane = session_lane(session);

    if (client_of(setup)->layer)
        return false;
    session->frozen = true;
    coroutine_abandon(&setup->coroutine);
    stream_close(&relay->streams[SIDE_UPSTREAM], lane, true);
    upstream_leave(session->chosen);
    session->chosen = NULL;
    session->upstream = (union ip){0};
    timer_cancel(lane, &session->timer);
    if (watch_is_active(&client_of(setup)->watch))
        watch_moved(lane, &client_of(setup)->watch, stream_defer_events);
    return true;
}

static void begin(struct relay *relay, struct endpoint *endpoint, struct setup_origin origin)
{
    *relay->setup = (struct setup){
        .relay = relay,
        .endpoint = endpoint,
        .handshake_began_ms = lane_now_ms(session_lane(&relay->session)),
        .state = "handshaking",
        .route = endpoint->config->echo ? ROUTE_NONE : 0,
        .origin = origin,
    };
}

static void thaw(struct session *session)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);
    struct stream *client = &relay->streams[SIDE_CLIENT];

    session->frozen = false;
    if (watch_is_active(&client->watch))
        watch_moved(session_lane(session), &client->watch, on_client);
    stream_note_deferred(client);
    begin(relay, relay->setup->endpoint, relay->setup->origin);
    coroutine_start(&relay->setup->coroutine, set_up);
}

/* No check runs during a stop, so the queue would only hold it up. */
static void drain(struct session *session)
{
    if (CONTAINER_OF(session, struct relay, session)->setup->place &&
        session->lane_state->shared->is_stopping)
        abandon(session, CLOSE_STOPPED);
}

const struct session_kind setup_kind = {
    .is_being_set_up = true,
    .drain = drain,
    .protocol = PROTOCOL_TCP,
    .close = abandon,
    .state = state_name,
    .server_name = server_name,
    .catch_up = catch_up,
    .freeze = freeze,
    .thaw = thaw,
};

const struct setup_origin *setup_origin(const struct relay *relay)
{
    return &relay->setup->origin;
}

int setup_adopt(struct relay *relay, struct endpoint *endpoint, const struct setup_origin *origin)
{
    if (!(relay->setup = malloc(sizeof *relay->setup)))
        return -ENOMEM;
    relay->session.kind = &setup_kind;
    relay->session.frozen = true;
    begin(relay, endpoint_hold(endpoint), *origin);
    return 0;
}

void setup_start(struct lane_state *lane_state, const struct connection *connection)
{
    struct relay *relay = calloc(1, sizeof *relay);
    struct setup *setup = malloc(sizeof *setup);

    if (!relay || !setup) {
        admission_refuse(lane_state, connection->admission.core, PROTOCOL_TCP, REFUSAL_MEMORY,
                         &connection->client);

        close(connection->fd);
        admission_leave(lane_state, &connection->admission, PROTOCOL_TCP);
        endpoint_release(connection->endpoint);
        free(relay);
        free(setup);
        return;
    }
    session_begin(&relay->session, &setup_kind, lane_state, &connection->admission,
                  &connection->client, 0);
    stream_init(&relay->streams[SIDE_CLIENT], connection->fd,
                connection->client.sa.sa_family == AF_UNIX);
    stream_init(&relay->streams[SIDE_UPSTREAM], -1, false);
    relay->echo = connection->admission.core->echo;
    relay->setup = setup;
    begin(relay, connection->endpoint,
          (struct setup_origin){.listen_port = connection->listen_port,
                                .port_offset = connection->port_offset,
                                .awaits_header = connection->endpoint->config->accept_proxy});
    coroutine_start(&setup->coroutine, set_up);
}
