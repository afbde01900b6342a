#include "session/udp/upstream_socket.h"

#include "net/outgoing.h"
#include "net/socket.h"
#include "session/udp/internal.h"
#include "session/udp/route.h"
#include "upstream/order.h"

#include <errno.h>

enum {
    ADDRESSES_TRIED = 4
};

/* A reply is noted as a success. Health is judged by the settings that are now in force. */
static void note_upstream(struct udp_session *udp, struct failure failure)
{
    struct session *session = &udp->session;
    const struct upstream_group *group = udp_session_group(udp);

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

/* What ICMP says is judged when it is taken from the error queue, which has its type. */
static void upstream_path_failed(struct udp_path *path, int error, size_t dropped)
{
    struct udp_session *udp = CONTAINER_OF(path, struct udp_session, to_upstream);

    udp_session_drop(&udp->session, DROP_SEND_FAILED, dropped, error);
    udp->send_failed |= failure_of_call(error).blame == BLAME_ROUTE;
}

bool upstream_socket_is_up(struct udp_session *udp)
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

struct failure upstream_socket_take_icmp(struct udp_session *udp)
{
    struct failure failure = failure_take_icmp(udp->upstream.fd);

    if (failure.error)
        note_upstream(udp, failure);
    return failure;
}

int upstream_socket_receive(struct udp_session *udp, const struct udp_message **messages)
{
    struct session *session = &udp->session;
    int count = lane_state_receive(session->lane_state, udp->upstream.fd, &udp->rx_hint, messages);

    if (count <= 0)
        return count;
    if (!upstream_socket_is_up(udp))
        note_upstream(udp, (struct failure){0});

    const struct udp_message *last = &(*messages)[count - 1];
    uint32_t lost =
        last->overflows == udp->overflows ? 0 : udp_rx_new_overflows(&udp->overflows, last);
    if (lost > 0) {
        counter_add(&session->counters->dropped[DROP_OVERFLOW], lost);
        udp_log_overflow(udp->upstream.fd, &session->upstream);
    }
    return count;
}

static int open_socket(struct udp_session *udp, const struct udp_connect *how,
                       const struct socket_source *source)
{
    struct lane_state *lane_state = udp->session.lane_state;
    struct socket_kind kind = {source->address, session_endpoint(&udp->session)->keep_tos};

    /* A socket with one client's address is of no use to the next exchange. */
    if (how->reusable)
        *how->reusable = source->is_foreign ? (struct socket_kind){0} : kind;
    if (how->reusable && !source->is_foreign &&
        socket_pool_lend(&lane_state->udp_sockets, &kind, &udp->upstream, how->ready))
        return socket_bind_interface(udp->upstream.fd, source->interface);

    int fd = socket_open_outgoing(source, SOCK_DGRAM);
    if (fd < 0)
        return fd;
    if (kind.reports_tos)
        socket_report_tos(fd);
    if (how->reusable)
        socket_report_port(fd, source->address.sa.sa_family);
    udp->upstream.fd = fd;
    return watch_start(lane_state->lane, &udp->upstream, EPOLLIN, how->ready);
}

static int connect_from_any(struct udp_session *udp, const struct udp_connect *how)
{
    struct session *session = &udp->session;
    struct outgoing outgoing =
        group_settings_outgoing(group_settings(how->group), &session->client);
    struct source_round round = source_round_begin(&outgoing, &session->upstream);
    int result = -EADDRNOTAVAIL;

    for (struct socket_source source; (result == -EADDRINUSE || result == -EADDRNOTAVAIL) &&
                                      source_round_next(&round, &source);) {
        result = open_socket(udp, how, &source);
        if (result == 0)
            result = port_pool_connect(session_endpoint(session)->udp->ports, udp->upstream.fd,
                                       source.interface, &session->upstream,
                                       lane_now_ms(session_lane(session)));
        if (result < 0)
            watch_close(session_lane(session), &udp->upstream);
    }
    if (result >= 0)
        session_log_own_source(session, &outgoing);
    return result;
}

/* Returns the local port, or a negative errno. */
static int connect_to_address(struct udp_session *udp, const struct udp_connect *how)
{
    struct lane_state *lane_state = udp->session.lane_state;
    const struct udp_holdings *holdings = session_endpoint(&udp->session)->udp;
    int result = connect_from_any(udp, how);

    if (result != -EADDRINUSE)
        return result;
    port_pool_note_exhausted(holdings->ports, lane_now_ms(lane_state->lane));
    return eviction_replace(lane_state, holdings) ? connect_from_any(udp, how) : result;
}

static void set_path(struct udp_session *udp, uint16_t port)
{
    udp->port = port;
    udp->to_upstream = (struct udp_path){.fd = udp->upstream.fd, .failed = upstream_path_failed};
}

enum close_reason upstream_socket_connect(struct udp_session *udp, const struct udp_connect *how)
{
    struct session *session = &udp->session;
    struct balance_request request = session_balance_request(session, how->group, how->port_offset);
    union ip addresses[ADDRESSES_TRIED];
    const union ip *wanted = how->address;

    do {
        unsigned count =
            wanted ? 1 : upstream_order(session->chosen, &request, addresses, ADDRESSES_TRIED);

        if (wanted)
            addresses[0] = *wanted;
        wanted = NULL;
        for (unsigned i = 0; i < count; i++) {
            session->upstream = addresses[i];
            if (session_would_loop(session, &addresses[i], &udp->key.local))
                return CLOSE_LOOP;

            int port = connect_to_address(udp, how);
            if (port >= 0) {
                session->chosen->opened++;
                udp->epoch = 0;
                set_path(udp, (uint16_t)port);
                return CLOSE_FINISHED;
            }
            note_upstream(udp, failure_of_call(port));
            /* The search for a port is slow, and would end the same for every upstream. */
            if (port == -EADDRINUSE)
                return CLOSE_CONNECT_FAILED;
        }
    } while (session_choose(session, how->group, &request, how->tried));
    return CLOSE_CONNECT_FAILED;
}

void upstream_socket_adopt(struct udp_session *udp, int fd)
{
    union ip own = socket_local_address(fd);

    udp->upstream.fd = fd;
    set_path(udp, ip_port(&own));
    if (session_endpoint(&udp->session)->keep_tos)
        socket_report_tos(fd);
}

void upstream_socket_close(struct udp_session *udp, const struct socket_kind *reusable)
{
    struct lane_state *lane_state = udp->session.lane_state;

    if (udp->upstream.fd < 0)
        return;
    udp_tx_finish_path(lane_state->udp_tx, &udp->to_upstream);
    udp_ports_release(&lane_state->shared->local_ports, udp->port,
                      reusable || (udp->rank != RANK_UNANSWERED && udp->unanswered_since_ms == 0)
                          ? PORT_ANSWERED
                          : PORT_UNANSWERED,
                      lane_now_ms(lane_state->lane));
    if (udp->session.frozen)
        watch_stop(lane_state->lane, &udp->upstream);
    else if (reusable && socket_disconnect(udp->upstream.fd))
        socket_pool_offer(&lane_state->udp_sockets, reusable, &udp->upstream);
    watch_close(lane_state->lane, &udp->upstream);
}
