#include "session/udp/dispatch.h"

#include "server/binding.h"
#include "session/udp/exchange.h"
#include "session/udp/flow.h"
#include "session/udp/hold.h"
#include "session/udp/one_way.h"
#include "session/udp/quic_dispatch.h"
#include "session/udp/review.h"
#include "session/udp/route.h"
#include "session/udp/upstream_socket.h"

enum {
    FIRST_UNPRIVILEGED_PORT = 1024
};

void udp_count_drops(struct listener *listener, enum drop_reason reason, size_t count)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    if (endpoint)
        counter_add(
            &stats_counters(endpoint->core->stats, listener->lane_state->index, PROTOCOL_UDP)
                 ->dropped[reason],
            count);
}

/* Answering these could start an exchange with another service, or ourselves, that never ends. */
static bool echo_must_ignore(const struct listener *listener, const union ip *peer)
{
    uint16_t port = ip_port(peer);

    return port < FIRST_UNPRIVILEGED_PORT || listener->lane_state->shared->udp_ports[port] ||
           ip_is_group(peer) || ip_is_group(&listener->binding->spec.address);
}

void udp_wait_for_check(struct listener *listener, const struct udp_key *key, size_t route,
                        const struct datagram_run *run)
{
    if (!udp_hold(listener, listener->serving.endpoint->groups[route], key, run))
        udp_count_drops(listener, DROP_REFUSED, datagram_run_count(run));
}

static void open_flow(struct listener *listener, const struct udp_key *key, size_t route,
                      const struct datagram_run *run)
{
    if (udp_route_awaits_check(listener, route))
        return udp_wait_for_check(listener, key, route, run);

    struct udp_session *udp = udp_flow_open(listener, key, route);
    if (!udp)
        return udp_count_drops(listener, DROP_REFUSED, datagram_run_count(run));
    udp_flow_pass(udp, run);
}

/* Returns false when the datagram is refused. */
static bool start_exchange(struct listener *listener, const struct udp_key *key, size_t route,
                           const struct datagram_run *datagram)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    if (route == ROUTE_NONE)
        return admission_refuse(listener->lane_state, endpoint->core, PROTOCOL_UDP,
                                REFUSAL_NO_ROUTE, udp_key_client(key));
    if (udp_route_awaits_check(listener, route)) {
        udp_wait_for_check(listener, key, route, datagram);
        return true;
    }
    return endpoint->config->routes[route].settings->replies.count == 0
               ? one_way_send(listener, key, route, *datagram)
               : exchange_start(listener, key, route, datagram);
}

void udp_deliver_to_route(struct listener *listener, const struct udp_key *key, size_t route,
                          const struct datagram_run *datagram)
{
    if (udp_route_has_flows(listener, route))
        open_flow(listener, key, route, datagram);
    else if (!start_exchange(listener, key, route, datagram))
        udp_count_drops(listener, DROP_REFUSED, 1);
}

/* Each datagram is routed by itself, until one opens a flow, which takes the rest. */
static void deliver_without_flow(struct listener *listener, const struct udp_key *key,
                                 const struct datagram_run *run)
{
    for (size_t i = 0, count = datagram_run_count(run); i < count; i++) {
        struct datagram_run datagram = datagram_run_at(run, i);
        size_t route = udp_choose_route(listener, key, &datagram);

        if (udp_route_has_flows(listener, route)) {
            datagram.size = run->size - i * run->segment;
            return open_flow(listener, key, route, &datagram);
        }
        udp_deliver_to_route(listener, key, route, &datagram);
    }
}

void udp_deliver_plain(struct listener *listener, const struct udp_key *key, bool to_group,
                       const struct datagram_run *run)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    if (endpoint && endpoint->config->settings.replies.is_set && !endpoint->config->route_index)
        return deliver_without_flow(listener, key, run);

    struct udp_session *udp = udp_flow_find(listener->lane_state, key);
    enum close_reason reason = udp ? udp_review(udp) : CLOSE_FINISHED;
    if (reason != CLOSE_FINISHED) {
        /* A datagram in the middle of a flow may not show its route, so the flow keeps that. */
        size_t route = udp_session_route(udp);

        session_close(&udp->session, reason);
        udp = NULL;
        if (udp_route_has_flows(listener, route))
            return open_flow(listener, key, route, run);
    }
    if (!udp && !endpoint)
        return;

    bool echo = (udp ? session_endpoint(&udp->session) : endpoint->core)->echo;
    if (echo && (to_group || (!udp && echo_must_ignore(listener, &key->peer))))
        udp_count_drops(listener, DROP_IGNORED, datagram_run_count(run));
    else if (udp)
        udp_flow_pass(udp, run);
    else if (echo)
        open_flow(listener, key, ROUTE_NONE, run);
    else
        deliver_without_flow(listener, key, run);
}

void udp_deliver(struct listener *listener, const struct udp_key *key, bool to_group,
                 const struct datagram_run *run)
{
    if (quic_is_expected(listener) && !to_group)
        quic_deliver(listener, key, run);
    else
        udp_deliver_plain(listener, key, to_group, run);
}

/* Each datagram of a run has a header of its own, and may be another client's. */
static void deliver_proxied(struct listener *listener, struct udp_key *key,
                            const struct udp_message *message)
{
    const struct datagram_run *run = &message->run;

    for (size_t i = 0; i < datagram_run_count(run); i++) {
        struct datagram_run datagram = datagram_run_at(run, i);
        ssize_t header_size = proxy_parse(datagram.bytes, datagram.size, SOCK_DGRAM, &key->named);

        if (header_size < 0) {
            udp_count_drops(listener, DROP_BAD_HEADER, 1);
            LOG_LIMITED(LOG_LEVEL_WARNING, "dropped a datagram from %s to %s: no PROXY v2 header",
                        ip_format(&key->peer).text, ip_format(&key->local).text);
            continue;
        }
        datagram.bytes += header_size;
        datagram.segment = datagram.size -= (size_t)header_size;
        udp_deliver(listener, key, message->to_group, &datagram);
    }
}

static void take(struct listener *listener, const struct udp_message *message)
{
    const union ip *bound = &listener->binding->spec.address;
    struct udp_key key = {.peer = message->peer, .local = *bound};

    if (message->local.sa.sa_family != AF_UNSPEC) {
        key.local = message->local;
        ip_set_port(&key.local, ip_port(bound));
    }
    if (message->truncated)
        udp_count_drops(listener, DROP_TRUNCATED, 1);
    else if (listener->proxied)
        deliver_proxied(listener, &key, message);
    else
        udp_deliver(listener, &key, message->to_group, &message->run);
}

static void note_overflows(struct listener *listener, const struct udp_message *message)
{
    uint32_t lost = udp_rx_new_overflows(&listener->overflows, message);

    udp_count_drops(listener, DROP_OVERFLOW, lost);
    if (lost > 0)
        udp_log_overflow(listener->watch.fd, &listener->binding->spec.address);
}

void udp_serve(struct listener *listener)
{
    const struct udp_message *messages;
    int count = lane_state_receive(listener->lane_state, listener->watch.fd,
                                   &(struct udp_rx_hint){0}, &messages);

    if (listener->hold && listener->serving.endpoint)
        udp_release_held(listener);
    for (int i = 0; i < count; i++)
        take(listener, &messages[i]);
    if (count > 0 && messages[count - 1].overflows != listener->overflows)
        note_overflows(listener, &messages[count - 1]);
}
