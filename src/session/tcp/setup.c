#include "session/tcp/setup.h"

#include "base/text.h"
#include "net/connect.h"
#include "net/proxy_protocol.h"
#include "net/socket.h"
#include "session/tcp/preread.h"
#include "upstream/order.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    /* Most sessions are connected sooner, and never pay for watching the client twice. */
    WATCH_CLIENT_AFTER_MS = 250
};

/* All that a session needs only until it relays. */
struct setup {
    struct relay *relay;
    struct endpoint *endpoint; /* counted */
    struct coroutine coroutine;
    struct delay deadline;
    struct branch wakeup; /* of a stream, or of its handshake */
    uint64_t handshake_began_ms;
    const char *state;
    uint16_t listen_port;
    uint16_t port_offset;
    union ip destination; /* as a PROXY header named it */

    char server_name[HELLO_NAME_BYTES];
    struct upstream_group *group; /* NULL for echo, and until the route is known */
    struct tried tried;
    enum close_reason failure; /* of the last attempt */
    bool is_slow;              /* connecting has taken so long that the client is watched */
    uint64_t connect_began_ns;
    struct connector connector;
};

static struct session *session_of(const struct setup *setup)
{
    return &setup->relay->session;
}

static struct stream *client_of(const struct setup *setup)
{
    return &setup->relay->streams[SIDE_CLIENT];
}

static struct share *share_of(const struct setup *setup)
{
    return setup->endpoint->core->share;
}

/* From here on it is a relay. Out of memory, the log goes without the server name. */
static void end_setup(struct setup *setup)
{
    setup->relay->server_name = *setup->server_name ? strdup(setup->server_name) : NULL;
    setup->relay->session.kind = &relay_kind;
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
    const char *name = CONTAINER_OF(session, struct relay, session)->setup->server_name;

    return *name ? name : NULL;
}

/* What a client has sent before a clean end is still delivered, however it left after that. */
static bool has_given_up(const struct stream *client)
{
    return client->fault == STREAM_RESET ||
           (client->fault == STREAM_GONE && !stream_has_unread(client));
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_CLIENT].watch);

    stream_note(&relay->streams[SIDE_CLIENT], events);
    if (relay->setup->is_slow && has_given_up(&relay->streams[SIDE_CLIENT]))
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

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_UPSTREAM].watch);

    stream_note(&relay->streams[SIDE_UPSTREAM], events);
    branch_finish(&relay->setup->wakeup);
}

/* Begins to wait for an event, within what is left of handshake_timeout. */
static int begin_waiting(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct lane *lane = session_lane(session);
    struct watch *watch = &client_of(setup)->watch;
    uint64_t limit_ms = setup->endpoint->config->handshake_ms;
    uint64_t spent_ms = lane_now_ms(lane) - setup->handshake_began_ms;

    if (limit_ms > 0 && spent_ms >= limit_ms)
        return -ETIMEDOUT;
    int error = watch_is_active(watch) ? 0 : watch_start(lane, watch, STREAM_EVENTS, on_client);
    if (error)
        return error;
    branch_begin(&setup->wakeup, &setup->coroutine, NULL);
    if (limit_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, lane, limit_ms - spent_ms);
    return 0;
}

/* Takes a step until it no longer returns -EAGAIN, and leaves its result or -ETIMEDOUT in `error`.
 */
#define AWAIT_STEP(setup, error, step)                                                             \
    while (((error) = (step)) == -EAGAIN && !((error) = begin_waiting(setup)))                     \
    AWAIT_FIRST_OF(&(setup)->coroutine)

static int continue_handshake(struct setup *setup, enum side side)
{
    return tls_handshake(&setup->relay->streams[side], session_lane(session_of(setup)),
                         &setup->wakeup);
}

static bool find_route(struct setup *setup)
{
    const struct session *session = session_of(setup);
    const struct endpoint_config *config = setup->endpoint->config;
    char quoted[2 * HELLO_NAME_BYTES];
    size_t route = config_route_for(config, setup->server_name);

    if (route < config->route_count)
        setup->group = setup->endpoint->groups[route];
    else
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": no route for server name \"%s\" from %s",
                    config->name, text_quote(quoted, sizeof quoted, setup->server_name),
                    ip_format(&session->client).text);
    return setup->group;
}

static int accept_tls(struct setup *setup)
{
    const struct endpoint_config *config = setup->endpoint->config;

    if (!share_take(share_of(setup), RESOURCE_CLIENT_HANDSHAKES, 1))
        return -EAGAIN;
    return tls_accept(client_of(setup), share_of(setup),
                      config_certificate_for(config, setup->server_name)->context,
                      setup->endpoint->core->name);
}

/* Returns false when no upstream is left. */
static bool choose_upstream(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct balance_request request =
        session_balance_request(session, setup->group, setup->port_offset);
    struct connector *connector = &setup->connector;

    if (!session_choose(session, setup->group, &request, &setup->tried))
        return false;
    connector->count =
        upstream_order(session->chosen, &request, connector->addresses, CONNECT_ADDRESSES_MAX);
    connector->path = session->chosen->address.name;
    session->upstream = connector->addresses[0];
    return true;
}

static bool would_loop(const struct setup *setup)
{
    if (setup->listen_port == 0 || setup->listen_port != ip_port(&setup->connector.addresses[0]))
        return false;

    union ip asked = socket_local_address(client_of(setup)->watch.fd);
    for (unsigned i = 0; i < setup->connector.count; i++)
        if (session_would_loop(session_of(setup), &setup->connector.addresses[i], &asked))
            return true;
    return false;
}

/* Until our first write the upstream may still refuse, and then it is too late to try another. */
static bool may_hold_back_handshake(const struct setup *setup)
{
    const struct group_settings *settings = group_settings(setup->group);
    const struct stream *client = client_of(setup);

    return group_member_count(setup->group) == 1 && setup->connector.count == 1 &&
           (settings->send_proxy || settings->tls || (!client->layer && stream_has_unread(client)));
}

static void begin_connecting(struct setup *setup)
{
    struct session *session = session_of(setup);
    const struct group_settings *settings = group_settings(setup->group);
    struct connector *connector = &setup->connector;

    connector->lane = session_lane(session);
    connector->share = share_of(setup);
    connector->source = &settings->source;
    connector->speaks_first = may_hold_back_handshake(setup);
    connector->stream = &setup->relay->streams[SIDE_UPSTREAM];
    connector->ready = on_upstream;
    setup->connect_began_ns = uv_hrtime();
    if (connector_begin(connector, &setup->coroutine) && settings->connect_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, connector->lane, settings->connect_ms);
}

/* Tells the upstream which of its addresses failed, and returns whether one answered. */
static bool finish_connect(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct balance_request request =
        session_balance_request(session, setup->group, setup->port_offset);
    const struct connector *connector = &setup->connector;

    for (unsigned i = 0; i < connector->count; i++)
        if (connector->failures[i].error)
            upstream_note_attempt(session->chosen, &request, &connector->addresses[i],
                                  connector->failures[i]);
    if (!connector->winner) {
        session_log_unreachable(session, connector->failures[0]);
        setup->failure = connector->failures[0].error == -ETIMEDOUT ? CLOSE_CONNECT_TIMEOUT
                                                                    : CLOSE_CONNECT_FAILED;
        return false;
    }
    session->upstream = *connector->winner;
    stats_note_connect(session->counters, (uv_hrtime() - setup->connect_began_ns) / 1000);
    return true;
}

/* A new socket has room for it, unless it has failed already. */
static bool send_header(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct proxy_header header = {session->client, setup->destination};
    char bytes[PROXY_WRITE_MAX];

    if (header.destination.sa.sa_family == AF_UNSPEC)
        header.destination = socket_local_address(client_of(setup)->watch.fd);
    size_t size =
        proxy_write(bytes, group_settings(setup->group)->send_proxy, SOCK_STREAM, &header);
    return stream_write(&setup->relay->streams[SIDE_UPSTREAM], bytes, size) == size;
}

static int connect_tls(struct setup *setup)
{
    struct session *session = session_of(setup);

    setup->handshake_began_ms = lane_now_ms(session_lane(session));
    if (!share_take(share_of(setup), RESOURCE_UPSTREAM_HANDSHAKES, 1))
        return -EAGAIN;
    return group_settings_start_tls(group_settings(setup->group),
                                    &setup->relay->streams[SIDE_UPSTREAM], share_of(setup),
                                    session_endpoint(session)->name, &session->chosen->address);
}

/* Tells the upstream whether the connection is of use, and drops it if not. */
static bool settle_attempt(struct setup *setup, int tls_error)
{
    struct session *session = session_of(setup);
    struct stream *stream = &setup->relay->streams[SIDE_UPSTREAM];
    struct balance_request request =
        session_balance_request(session, setup->group, setup->port_offset);

    struct failure failure = tls_failure(stream, tls_error);

    upstream_note_attempt(session->chosen, &request, &session->upstream, failure);
    if (!tls_error) {
        session->chosen->opened++;
        return true;
    }
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": TLS with upstream %s failed: %s",
                session_endpoint(session)->name, session->chosen->address.text, failure.text);
    stream_close(stream, session_lane(session), false);
    setup->failure = CLOSE_UPSTREAM_TLS_FAILED;
    return false;
}

static void start_relaying(struct setup *setup)
{
    struct relay *relay = setup->relay;

    end_setup(setup);
    relay_start(relay);
}

static void set_up(struct coroutine *coroutine)
{
    struct setup *setup = CONTAINER_OF(coroutine, struct setup, coroutine);
    struct relay *relay = setup->relay;
    struct session *session = &relay->session;
    const struct endpoint_config *config = setup->endpoint->config;
    int error = 0;

    COROUTINE (coroutine) {
        setup->state = "handshaking";
        if (config->accept_proxy) {
            AWAIT_STEP(setup, error, preread_read_header(relay, &setup->destination));
            if (error)
                return abandon(session, preread_header_failure(relay, error));
            if (!admission_screen(session->lane_state, config, &session->admission, PROTOCOL_TCP,
                                  &session->client))
                return abandon(session, CLOSE_REFUSED);
        }
        if (config->certificate_count > 0 || config->route_names) {
            AWAIT_STEP(setup, error, preread_read_hello(relay, setup->server_name));
            if (error)
                return abandon(session, preread_tls_failure(relay, error));
        }
        if (!config->echo && !find_route(setup))
            return abandon(session, CLOSE_NO_ROUTE);
        if (config->certificate_count > 0) {
            if (!(error = accept_tls(setup)))
                AWAIT_STEP(setup, error, continue_handshake(setup, SIDE_CLIENT));
            if (error)
                return abandon(session, preread_tls_failure(relay, error));
            counter_add(&session->counters->handshakes[tls_was_resumed(client_of(setup))], 1);
        }
        if (config->echo)
            return start_relaying(setup);

        setup->state = "connecting";
        setup->failure = CLOSE_NO_UPSTREAM;
        timer_start(session_lane(session), &session->timer, WATCH_CLIENT_AFTER_MS,
                    watch_slow_client);
        while (choose_upstream(setup)) {
            if (would_loop(setup))
                return abandon(session, CLOSE_LOOP);
            begin_connecting(setup);
            AWAIT_FIRST_OF(coroutine);
            if (!finish_connect(setup))
                continue;
            if (group_settings(setup->group)->send_proxy && !send_header(setup))
                return abandon(session, CLOSE_UPSTREAM_RESET);
            if (group_settings(setup->group)->tls && !(error = connect_tls(setup)))
                AWAIT_STEP(setup, error, continue_handshake(setup, SIDE_UPSTREAM));
            if (error == -EAGAIN)
                return abandon(session, preread_refuse_handshake(relay));
            if (settle_attempt(setup, error))
                return start_relaying(setup);
        }
        abandon(session, setup->failure);
    }
}

void setup_start(struct lane_state *lane_state, const struct connection *connection)
{
    static const struct session_kind kind = {.protocol = PROTOCOL_TCP,
                                             .close = abandon,
                                             .state = state_name,
                                             .server_name = server_name};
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
    session_begin(&relay->session, &kind, lane_state, &connection->admission, &connection->client,
                  0);
    stream_init(&relay->streams[SIDE_CLIENT], connection->fd,
                connection->client.sa.sa_family == AF_UNIX);
    stream_init(&relay->streams[SIDE_UPSTREAM], -1, false);
    relay->echo = connection->admission.core->echo;
    relay->setup = setup;
    *setup = (struct setup){
        .relay = relay,
        .endpoint = connection->endpoint,
        .handshake_began_ms = relay->session.started_ms,
        .listen_port = connection->listen_port,
        .port_offset = connection->port_offset,
    };
    coroutine_start(&setup->coroutine, set_up);
}
