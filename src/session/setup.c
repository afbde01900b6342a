#include "session/setup.h"

#include "net/socket.h"
#include "session/relay.h"

#include <errno.h>
#include <unistd.h>

enum {
    UNIX_RETRY_MS = 10
};

/* The client has been served nothing, which must not look like an empty answer. */
static void abandon(struct session *session, enum close_reason reason)
{
    relay_destroy(CONTAINER_OF(session, struct relay, session), reason, true);
}

static const char *state_name(const struct session *session)
{
    (void)session;
    return "connecting";
}

static void give_up(struct session *session, int error)
{
    session_log_unreachable(session, error);
    abandon(session, error == -ETIMEDOUT ? CLOSE_CONNECT_TIMEOUT : CLOSE_CONNECT_FAILED);
}

static void on_deadline(struct timer *timer)
{
    give_up(CONTAINER_OF(timer, struct session, timer), -ETIMEDOUT);
}

static void on_connected(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_UPSTREAM].watch);

    /* With bytes to read, the upstream did accept: it spoke, and was then reset. */
    if ((events & EPOLLERR) && !stream_has_unread(&relay->streams[SIDE_UPSTREAM])) {
        give_up(&relay->session, socket_take_error(watch->fd));
        return;
    }
    tally_connect(relay->session.tally, (uv_hrtime() - relay->connect_began_ns) / 1000);
    stream_note(&relay->streams[SIDE_UPSTREAM], events);
    relay_start(relay);
}

static void connect_upstream(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, session.timer);
    struct session *session = &relay->session;
    const struct endpoint_config *config = session->endpoint->config;
    struct stream *stream = &relay->streams[SIDE_UPSTREAM];
    struct lane *lane = session_lane(session);
    bool is_unix = config->upstream.kind == ADDRESS_UNIX;
    struct stream *client = &relay->streams[SIDE_CLIENT];

    int result = is_unix ? socket_connect_unix(config->upstream.name)
                         : socket_connect(&session->upstream, SOCK_STREAM, &config->source,
                                          stream_has_unread(client));
    if (is_unix && result == -EAGAIN) {
        if (config->connect_ms > 0 && lane_now_ms(lane) - session->started_ms >= config->connect_ms)
            give_up(session, -ETIMEDOUT);
        else
            timer_start(lane, timer, UNIX_RETRY_MS, connect_upstream);
        return;
    }
    if (result >= 0) {
        stream_init(stream, result, is_unix);
        result = watch_start(lane, &stream->watch, STREAM_EVENTS, on_connected);
    }
    if (result < 0)
        give_up(session, result);
    else if (config->connect_ms > 0)
        timer_start(lane, timer, config->connect_ms, on_deadline);
}

static bool would_loop(const struct session *session, const struct connection *connection)
{
    if (connection->listen_port == 0 || connection->listen_port != ip_port(&session->upstream))
        return false;
    union ip asked = socket_local_address(connection->fd);
    return session_would_loop(session, &asked);
}

void setup_start(struct shard *shard, const struct connection *connection)
{
    static const struct session_kind kind = {
        .protocol = PROTOCOL_TCP, .close = abandon, .state = state_name};
    struct relay *relay = calloc(1, sizeof *relay);

    if (!relay) {
        session_refuse(shard, connection->endpoint, PROTOCOL_TCP, REFUSAL_MEMORY);
        socket_prepare_reset(connection->fd);
        close(connection->fd);
        session_withdraw(shard, connection->endpoint, PROTOCOL_TCP);
        return;
    }
    struct session *session = &relay->session;
    session_begin(session, &kind, shard, connection->endpoint, &connection->client);
    stream_init(&relay->streams[SIDE_CLIENT], connection->fd,
                connection->client.sa.sa_family == AF_UNIX);
    stream_init(&relay->streams[SIDE_UPSTREAM], -1, false);

    relay->echo = session->endpoint->config->echo;
    if (relay->echo) {
        relay_start(relay);
        return;
    }
    session->upstream = endpoint_upstream(session->endpoint, connection->port_offset);
    relay->connect_began_ns = uv_hrtime();
    if (would_loop(session, connection))
        abandon(session, CLOSE_LOOP);
    else
        connect_upstream(&session->timer);
}
