#include "session/tcp/preread.h"

#include "net/proxy_protocol.h"
#include "net/tls/handshake.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* `verdict` is the parser's, on what was peeked. */
static int unless_ended(const struct stream *client, ssize_t verdict)
{
    return verdict == -EAGAIN && stream_has_ended(client) ? -ENODATA : (int)verdict;
}

static ssize_t peek(struct relay *relay, size_t max)
{
    ssize_t size =
        stream_peek(&relay->streams[SIDE_CLIENT], relay->session.lane_state->buffer, max);

    return size == 0 ? -ENODATA : size;
}

int preread_read_header(struct setup *setup)
{
    struct relay *relay = setup->relay;
    struct stream *client = &relay->streams[SIDE_CLIENT];
    char *buffer = relay->session.lane_state->buffer;
    struct proxy_header header;

    ssize_t size = peek(relay, PROXY_READ_MAX);
    if (size > 0)
        size = proxy_parse(buffer, (size_t)size, SOCK_STREAM, &header);
    if (size <= 0)
        return unless_ended(client, size);

    size_t tlvs =
        setup->endpoint->config->sends_tlvs ? proxy_find_tlvs(buffer, (size_t)size) : (size_t)size;
    if (!queue_append(&setup->origin.tlvs, buffer + tlvs, (size_t)size - tlvs))
        return -ENOMEM;
    stream_skip(client, buffer, (size_t)size);
    if (header.client.sa.sa_family != AF_UNSPEC) {
        relay->session.client = header.client;
        setup->origin.destination = header.destination;
    }
    return 0;
}

int preread_read_hello(struct relay *relay, struct client_hello *hello)
{
    ssize_t result = peek(relay, HELLO_MAX);

    if (result > 0)
        result = client_hello_parse(relay->session.lane_state->buffer, (size_t)result, hello);
    return result == -EPROTO ? 0 : unless_ended(&relay->streams[SIDE_CLIENT], result);
}

/* How long the client has had to begin to speak. */
static uint64_t waited_ms(const struct setup *setup)
{
    return lane_now_ms(session_lane(session_of(setup))) - setup->handshake_began_ms -
           setup->header_ms;
}

int preread_read_name(struct setup *setup)
{
    uint64_t detect_ms = setup->endpoint->config->detect_ms;
    int error = preread_read_hello(setup->relay, &setup->hello);

    if (error == -EAGAIN && detect_ms > 0 && waited_ms(setup) >= detect_ms &&
        !stream_has_unread(client_of(setup)))
        return 0;
    return error;
}

/* A route that terminates TLS would only go on waiting for the hello. */
static size_t route_if_silent(const struct endpoint_config *config, struct route_query *query)
{
    route_query_set_stream(query, NULL, 0, false);
    query->awaits_hello = false;

    size_t route = config_route_for(config, query);
    return route == ROUTE_NONE || config->routes[route].settings->tls.count > 0 ? ROUTE_UNSETTLED
                                                                                : route;
}

int preread_choose_route(struct setup *setup)
{
    const struct session *session = session_of(setup);
    const struct endpoint_config *config = setup->endpoint->config;
    const char *bytes = session->lane_state->buffer;
    ssize_t peeked = peek(setup->relay, HELLO_MAX);
    size_t size = (size_t)MAX(peeked, 0);
    bool has_ended = peeked == -ENODATA || stream_has_ended(client_of(setup));
    struct route_query query = {.client = cidr_block_of(&session->client)};

    if (peeked < 0 && peeked != -EAGAIN && peeked != -ENODATA)
        return (int)peeked;
    int error = size > 0 ? client_hello_parse(bytes, size, &setup->hello) : -EAGAIN;
    setup->has_hello = error == 0 || error == -EPROTO;
    setup->has_unread = size > 0;
    query.awaits_hello = !setup->has_hello;
    query.server_name = setup->hello.name;
    query.alpn = setup->hello.alpn;
    query.alpn_size = setup->hello.alpn_size;
    route_query_set_stream(&query, bytes, size, size == 0 || !has_ended);

    size_t route = config_route_for(config, &query);
    if (route == ROUTE_UNSETTLED && size == 0 && config->detect_ms > 0 &&
        (has_ended || waited_ms(setup) >= config->detect_ms))
        route = route_if_silent(config, &query);
    if (route != ROUTE_UNSETTLED) {
        setup->route = route;
        return 0;
    }
    if (error == -EMSGSIZE)
        return error;
    return has_ended ? -ENODATA : -EAGAIN;
}

/* Health checks often connect and leave without a word, which is not worth a line: NULL. */
static const char *cause_of(int error)
{
    switch (-error) {
    case ENODATA:
    case ECONNRESET:
        return NULL;
    case EPROTO:
        return "it sent something else";
    case EMSGSIZE:
        return "it is too long";
    case ETIMEDOUT:
        return "handshake_timeout has passed";
    default:
        return strerror(-error);
    }
}

enum close_reason preread_header_failure(const struct relay *relay, int error)
{
    const struct session *session = &relay->session;

    if (cause_of(error))
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": no PROXY header from %s: %s",
                    session_endpoint(session)->name, ip_format(&session->client).text,
                    cause_of(error));
    return error == -ETIMEDOUT ? CLOSE_HANDSHAKE_TIMEOUT : CLOSE_BAD_HEADER;
}

enum close_reason preread_refuse_handshake(const struct relay *relay)
{
    const struct session *session = &relay->session;

    admission_refuse(session->lane_state, session_endpoint(session), PROTOCOL_TCP,
                     REFUSAL_HANDSHAKES, &session->client);
    return CLOSE_REFUSED;
}

enum close_reason preread_tls_failure(const struct relay *relay, int error)
{
    const struct session *session = &relay->session;
    const char *cause = error == -EPROTO     ? tls_failure(&relay->streams[SIDE_CLIENT], error).text
                        : error == -EMSGSIZE ? "its hello is too long"
                                             : cause_of(error);

    if (error == -EAGAIN)
        return preread_refuse_handshake(relay);
    if (cause)
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": TLS with client %s failed: %s",
                    session_endpoint(session)->name, ip_format(&session->client).text, cause);
    return error == -ETIMEDOUT ? CLOSE_HANDSHAKE_TIMEOUT : CLOSE_TLS_FAILED;
}

/* An endpoint whose routes go by the hello alone expects nothing but TLS. */
enum close_reason preread_route_failure(const struct setup *setup, int error)
{
    const struct session *session = session_of(setup);

    if (setup->endpoint->config->detect_ms == 0 || error == -EMSGSIZE)
        return preread_tls_failure(setup->relay, error);
    if (cause_of(error))
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": %s sent too little to choose a route: %s",
                    session_endpoint(session)->name, ip_format(&session->client).text,
                    cause_of(error));
    return error == -ETIMEDOUT ? CLOSE_HANDSHAKE_TIMEOUT : CLOSE_NO_ROUTE;
}
