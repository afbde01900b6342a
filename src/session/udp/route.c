#include "session/udp/route.h"

#include "server/listener.h"

static size_t choose(const struct listener *listener, const struct udp_key *key,
                     const struct datagram_run *datagram, bool is_quic,
                     const struct client_hello *hello)
{
    const struct endpoint_config *config = listener->serving.endpoint->config;

    if (!config->route_index)
        return config->echo ? ROUTE_NONE : 0;
    return config_route_for(config, &(struct route_query){
                                        .udp = true,
                                        .client = cidr_block_of(udp_key_client(key)),
                                        .bytes = datagram->bytes,
                                        .size = datagram->size,
                                        .detected[DETECT_QUIC] = is_quic ? MATCH_YES : MATCH_NO,
                                        .awaits_hello = is_quic && !hello,
                                        .server_name = hello && *hello->name ? hello->name : NULL,
                                        .alpn = hello ? hello->alpn : NULL,
                                        .alpn_size = hello ? hello->alpn_size : 0,
                                    });
}

size_t udp_choose_route(const struct listener *listener, const struct udp_key *key,
                        const struct datagram_run *datagram)
{
    return choose(listener, key, datagram, false, NULL);
}

size_t udp_choose_quic_route(const struct listener *listener, const struct udp_key *key,
                             const struct datagram_run *datagram, const struct client_hello *hello)
{
    return choose(listener, key, datagram, true, hello);
}

bool udp_route_has_flows(const struct listener *listener, size_t route)
{
    return route != ROUTE_NONE &&
           !listener->serving.endpoint->config->routes[route].settings->replies.is_set;
}

bool udp_route_awaits_check(const struct listener *listener, size_t route)
{
    struct upstream_group *group = endpoint_group(listener->serving.endpoint, route);

    return group && group_awaits_verdict(group, lane_now_ms(listener->lane_state->lane));
}

size_t udp_session_route(const struct udp_session *udp)
{
    const struct endpoint *endpoint = udp->listener->serving.endpoint;
    size_t route = endpoint ? endpoint_find_route(endpoint, udp->session.route) : ROUTE_NONE;

    return route != ROUTE_NONE && endpoint->config->routes[route].udp ? route : ROUTE_NONE;
}

struct upstream_group *udp_session_group(const struct udp_session *udp)
{
    return endpoint_group(udp->listener->serving.endpoint, udp_session_route(udp));
}
