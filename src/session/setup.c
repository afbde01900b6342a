#include "session/setup.h"

#include "net/dial.h"
#include "net/proxy.h"
#include "net/socket.h"
#include "session/relay.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* All that a session needs only until it relays. */
struct setup {
    struct relay *relay;
    struct coroutine coroutine;
    struct delay deadline;
    struct branch news; /* of the client */
    const char *state;
    uint16_t listen_port;
    uint16_t port_offset;
    union ip destination; /* as a PROXY header named it */

    struct tried tried;
    enum close_reason failure; /* of the last attempt */
    uint64_t dial_began_ns;
    struct dial dial;
};

static struct session *session_of(const struct setup *setup)
{
    return &setup->relay->session;
}

static struct stream *client_of(const struct setup *setup)
{
    return &setup->relay->streams[SIDE_CLIENT];
}

/* The client has been served nothing, which must not look like an empty answer. */
static void abandon(struct session *session, enum close_reason reason)
{
    struct relay *relay = CONTAINER_OF(session, struct relay, session);

    coroutine_abandon(&relay->setup->coroutine);
    free(relay->setup);
    relay_destroy(relay, reason, true);
}

static const char *state_name(const struct session *session)
{
    return CONTAINER_OF(session, struct relay, session)->setup->state;
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_CLIENT].watch);

    stream_note(&relay->streams[SIDE_CLIENT], events);
    branch_finish(&relay->setup->news);
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    stream_note(CONTAINER_OF(watch, struct stream, watch), events);
}

/* Begins to wait for more from the client, within what is left of handshake_timeout. */
static int begin_listening(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct lane *lane = session_lane(session);
    struct watch *watch = &client_of(setup)->watch;
    uint64_t limit_ms = session_config(session)->handshake_ms;
    uint64_t spent_ms = lane_now_ms(lane) - session->started_ms;

    int error = watch_is_active(watch) ? 0 : watch_start(lane, watch, STREAM_EVENTS, on_client);
    if (error)
        return error;
    branch_begin(&setup->news, &setup->coroutine, NULL);
    if (limit_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, lane,
                    limit_ms > spent_ms ? limit_ms - spent_ms : 0);
    return 0;
}

/* Takes the header, and not a byte more, once all of it has come. Returns 0 or a negative errno. */
static int read_header(struct setup *setup)
{
    struct session *session = session_of(setup);
    char *buffer = session->shard->buffer;
    struct proxy_header header;

    ssize_t size = stream_peek(client_of(setup), buffer, PROXY_READ_MOST);
    if (size > 0)
        size = proxy_parse(buffer, (size_t)size, SOCK_STREAM, &header);
    if (size == 0 || (size == -EAGAIN && stream_has_ended(client_of(setup))))
        return -ENODATA;
    if (size < 0)
        return (int)size;

    stream_skip(client_of(setup), buffer, (size_t)size);
    if (header.client.sa.sa_family != AF_UNSPEC) {
        session->client = header.client;
        setup->destination = header.destination;
    }
    return 0;
}

static enum close_reason header_failure(const struct session *session, int error)
{
    /* Health checks often connect and leave without a word. */
    if (error == -ENODATA || error == -ECONNRESET)
        return CLOSE_BAD_HEADER;
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": no PROXY header from %s: %s",
                session_config(session)->name, ip_format(&session->client).text,
                error == -EPROTO      ? "it sent something else"
                : error == -EMSGSIZE  ? "it is longer than 4096 bytes"
                : error == -ETIMEDOUT ? "handshake_timeout has passed"
                                      : strerror(-error));
    return error == -ETIMEDOUT ? CLOSE_HANDSHAKE_TIMEOUT : CLOSE_BAD_HEADER;
}

/* Returns false when no upstream is left. */
static bool choose_upstream(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct visit visit = session_visit(session, setup->port_offset);
    struct dial *dial = &setup->dial;

    if (!session_choose(session, visit.config->route_count - 1, &visit, &setup->tried))
        return false;
    dial->count = upstream_order(session->chosen, &visit, dial->addresses, DIAL_ADDRESSES_MOST);
    dial->path = session->chosen->address->name;
    session->upstream = dial->addresses[0];
    return true;
}

static bool would_loop(const struct setup *setup)
{
    if (setup->listen_port == 0 || setup->listen_port != ip_port(&setup->dial.addresses[0]))
        return false;

    union ip asked = socket_local_address(client_of(setup)->watch.fd);
    for (unsigned i = 0; i < setup->dial.count; i++)
        if (session_would_loop(session_of(setup), &setup->dial.addresses[i], &asked))
            return true;
    return false;
}

static void begin_connecting(struct setup *setup)
{
    struct session *session = session_of(setup);
    const struct endpoint_config *config = session_config(session);
    struct dial *dial = &setup->dial;

    dial->lane = session_lane(session);
    dial->budget = &session->shard->server->budget;
    dial->source = &config->source;
    dial->speaks_first = config->send_proxy || stream_has_unread(client_of(setup));
    dial->stream = &setup->relay->streams[SIDE_UPSTREAM];
    dial->ready = on_upstream;
    setup->dial_began_ns = uv_hrtime();
    if (dial_begin(dial, &setup->coroutine) && config->connect_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, dial->lane, config->connect_ms);
}

/* Tells the upstream how its addresses fared, and returns whether one answered. */
static bool settle_attempt(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct visit visit = session_visit(session, setup->port_offset);
    const struct dial *dial = &setup->dial;

    for (unsigned i = 0; i < dial->count; i++)
        if (dial->errors[i] || dial->winner == &dial->addresses[i])
            upstream_note_visit(session->chosen, &visit, &dial->addresses[i], dial->errors[i]);
    if (!dial->winner) {
        session_log_unreachable(session, dial->errors[0]);
        setup->failure =
            dial->errors[0] == -ETIMEDOUT ? CLOSE_CONNECT_TIMEOUT : CLOSE_CONNECT_FAILED;
        return false;
    }
    session->upstream = *dial->winner;
    session->chosen->opened++;
    tally_connect(session->tally, (uv_hrtime() - setup->dial_began_ns) / 1000);
    return true;
}

/* A new socket has room for it, unless it has failed already. */
static bool send_header(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct proxy_header header = {session->client, setup->destination};
    char bytes[PROXY_WRITE_MOST];

    if (header.destination.sa.sa_family == AF_UNSPEC)
        header.destination = socket_local_address(client_of(setup)->watch.fd);
    size_t size = proxy_write(bytes, session_config(session)->send_proxy, SOCK_STREAM, &header);
    return stream_write(&setup->relay->streams[SIDE_UPSTREAM], bytes, size) == size;
}

static void start_relaying(struct setup *setup)
{
    struct relay *relay = setup->relay;

    free(setup);
    relay->setup = NULL;
    relay_start(relay);
}

static void set_up(struct coroutine *coroutine)
{
    struct setup *setup = CONTAINER_OF(coroutine, struct setup, coroutine);
    struct session *session = session_of(setup);
    const struct endpoint_config *config = session_config(session);
    int error;

    COROUTINE (coroutine) {
        setup->state = "handshaking";
        if (config->accept_proxy) {
            while ((error = read_header(setup)) == -EAGAIN && !(error = begin_listening(setup))) {
                AWAIT_FIRST_OF(coroutine);
                error = -ETIMEDOUT;
                if (coroutine->first != &setup->news)
                    break;
            }
            if (error)
                return abandon(session, header_failure(session, error));
            if (!admission_screen(session->shard, &session->ticket, PROTOCOL_TCP, &session->client))
                return abandon(session, CLOSE_REFUSED);
        }
        if (config->echo)
            return start_relaying(setup);

        setup->state = "connecting";
        setup->failure = CLOSE_NO_UPSTREAM;
        do {
            if (!choose_upstream(setup))
                return abandon(session, setup->failure);
            if (would_loop(setup))
                return abandon(session, CLOSE_LOOP);
            begin_connecting(setup);
            AWAIT_FIRST_OF(coroutine);
        } while (!settle_attempt(setup));

        if (config->send_proxy && !send_header(setup))
            return abandon(session, CLOSE_UPSTREAM_RESET);
        start_relaying(setup);
    }
}

void setup_start(struct shard *shard, const struct connection *connection)
{
    static const struct session_kind kind = {
        .protocol = PROTOCOL_TCP, .close = abandon, .state = state_name};
    struct relay *relay = calloc(1, sizeof *relay);
    struct setup *setup = malloc(sizeof *setup);

    if (!relay || !setup) {
        admission_refuse(shard, connection->ticket.endpoint, PROTOCOL_TCP, REFUSAL_MEMORY,
                         &connection->client);
        socket_prepare_reset(connection->fd);
        close(connection->fd);
        admission_leave(shard, &connection->ticket, PROTOCOL_TCP);
        free(relay);
        free(setup);
        return;
    }
    session_begin(&relay->session, &kind, shard, &connection->ticket, &connection->client);
    stream_init(&relay->streams[SIDE_CLIENT], connection->fd,
                connection->client.sa.sa_family == AF_UNIX);
    stream_init(&relay->streams[SIDE_UPSTREAM], -1, false);
    relay->echo = session_config(&relay->session)->echo;
    relay->setup = setup;
    *setup = (struct setup){
        .relay = relay,
        .listen_port = connection->listen_port,
        .port_offset = connection->port_offset,
    };
    coroutine_start(&setup->coroutine, set_up);
}
