#include "session/udp/route.h"

#include "server/listener.h"

size_t udp_choose_route(const struct listener *listener, const struct udp_key *key,
                        const struct datagram_run *datagram)
{
    const struct endpoint_config *config = listener->serving.endpoint->config;

    if (!config->route_index)
        return config->echo ? ROUTE_NONE : 0;
    return config_route_for(config, &(struct route_query){
                                        .udp = true,
                                        .client = cidr_block_of(udp_key_client(key)),
                                        .bytes = datagram->bytes,
                                        .size = datagram->size,
                                    });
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
