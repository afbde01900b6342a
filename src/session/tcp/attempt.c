#include "session/tcp/attempt.h"

#include "net/proxy_protocol.h"
#include "net/socket.h"
#include "net/tls/handshake.h"
#include "upstream/order.h"

#include <errno.h>

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct relay *relay = CONTAINER_OF(watch, struct relay, streams[SIDE_UPSTREAM].watch);

    stream_note(&relay->streams[SIDE_UPSTREAM], events);
    branch_finish(&relay->setup->wakeup);
}

bool attempt_choose(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct balance_request request =
        session_balance_request(session, setup->group, setup->origin.port_offset);

    /* The queued go first. One that has had its turn must see now what it may try again. */
    setup->tried.may_wait = !session->chosen && group_waiters(setup->group)->count > 0;
    return !setup->tried.may_wait && session_choose(session, setup->group, &request, &setup->tried);
}

bool attempt_order_addresses(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct balance_request request =
        session_balance_request(session, setup->group, setup->origin.port_offset);
    struct connector *connector = &setup->connector;

    /* An upgrade may have taken the session's port out of the range. */
    unsigned port_count = session->chosen->address.port_count;
    if (port_count > 1 && request.port_offset >= port_count)
        return false;
    connector->count =
        upstream_order(session->chosen, &request, connector->addresses, CONNECT_ADDRESSES_MAX);
    connector->path = session->chosen->address.name;
    if (connector->count > 0)
        session->upstream = connector->addresses[0];
    return connector->count > 0;
}

bool attempt_would_loop(const struct setup *setup)
{
    if (setup->origin.listen_port == 0 ||
        setup->origin.listen_port != ip_port(&setup->connector.addresses[0]))
        return false;

    union ip asked = socket_local_address(client_of(setup)->watch.fd);
    for (unsigned i = 0; i < setup->connector.count; i++)
        if (session_would_loop(session_of(setup), &setup->connector.addresses[i], &asked))
            return true;
    return false;
}

static bool has_spoken(struct setup *setup)
{
    const struct stream *client = client_of(setup);

    setup->has_unread = !client->layer && (setup->has_unread || stream_has_unread(client));
    return setup->has_unread;
}

/* Until our first write the upstream may still refuse, and then it is too late to try another. */
static bool may_hold_back_handshake(struct setup *setup)
{
    const struct group_settings *settings = group_settings(setup->group);

    return group_member_count(setup->group) == 1 && setup->connector.count == 1 &&
           (settings->send_proxy || settings->tls || has_spoken(setup));
}

void attempt_connect(struct setup *setup)
{
    struct session *session = session_of(setup);
    const struct group_settings *settings = group_settings(setup->group);
    struct connector *connector = &setup->connector;

    connector->lane = session_lane(session);
    connector->share = share_of(setup);
    connector->outgoing = group_settings_outgoing(settings, &session->client);
    connector->spares = &session->lane_state->tcp_sockets;
    connector->speaks_first = may_hold_back_handshake(setup);
    connector->stream = &setup->relay->streams[SIDE_UPSTREAM];
    connector->ready = on_upstream;
    setup->connect_began_ns = uv_hrtime();
    if (connector_begin(connector, &setup->coroutine) && settings->connect_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, connector->lane, settings->connect_ms);
}

bool attempt_connected(struct setup *setup)
{
    struct session *session = session_of(setup);
    struct balance_request request =
        session_balance_request(session, setup->group, setup->origin.port_offset);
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
    setup->header_sent = 0;
    setup->handshake_began_ms = lane_now_ms(session_lane(session));
    session_log_own_source(session, &connector->outgoing);
    stats_note_connect(session->counters, (uv_hrtime() - setup->connect_began_ns) / 1000);
    return true;
}

static void add_tlvs(const struct setup *setup, struct proxy_tlvs *tlvs)
{
    proxy_tlvs_add_server_name(tlvs, setup->hello.name);
    if (client_of(setup)->layer)
        tls_describe(client_of(setup), tlvs);
    proxy_tlvs_pass_on(tlvs, setup->origin.tlvs.bytes, queue_size(&setup->origin.tlvs));
}

/* The header is the same each time, so only the number of bytes that have gone is kept. */
int attempt_send_header(struct setup *setup)
{
    struct stream *upstream = &setup->relay->streams[SIDE_UPSTREAM];
    struct session *session = session_of(setup);
    struct proxy_header header = {session->client, setup->origin.destination};
    struct proxy_tlvs out;

    if (header.destination.sa.sa_family == AF_UNSPEC)
        header.destination = socket_local_address(client_of(setup)->watch.fd);
    out.size =
        proxy_write(out.header, group_settings(setup->group)->send_proxy, SOCK_STREAM, &header);
    out.has_tls = false;
    if (route_settings_send_tlvs(settings_of(setup)))
        add_tlvs(setup, &out);
    do
        setup->header_sent +=
            stream_write(upstream, out.header + setup->header_sent, out.size - setup->header_sent);
    while (setup->header_sent < out.size && upstream->writable && upstream->fault == STREAM_OK);
    if (setup->header_sent == out.size)
        return 0;
    return upstream->fault == STREAM_OK ? -EAGAIN : -EPIPE;
}

int attempt_start_tls(struct setup *setup)
{
    struct session *session = session_of(setup);

    if (!share_take(share_of(setup), RESOURCE_UPSTREAM_HANDSHAKES, 1))
        return -EAGAIN;
    return group_settings_start_tls(group_settings(setup->group),
                                    &setup->relay->streams[SIDE_UPSTREAM], share_of(setup),
                                    session_endpoint(session)->name, &session->chosen->address);
}

bool attempt_settle(struct setup *setup, int tls_error)
{
    struct session *session = session_of(setup);
    struct stream *stream = &setup->relay->streams[SIDE_UPSTREAM];
    struct balance_request request =
        session_balance_request(session, setup->group, setup->origin.port_offset);

    struct failure failure = tls_failure(stream, tls_error);

    if (!tls_error &&
        upstream_has_lost(session->chosen, &session->upstream, setup->connect_began_ns / 1000000)) {
        stream_close(stream, session_lane(session), true);
        setup->failure = CLOSE_UPSTREAM_DOWN;
        return false;
    }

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
