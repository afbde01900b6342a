#include "server/queued_client.h"

#include "base/macros.h"

static struct upstream_group *regroup(struct waiter *waiter, void *context)
{
    struct queued_client *client = CONTAINER_OF(waiter, struct queued_client, waiter);
    struct endpoint *endpoint = context;
    size_t route = config_route_for(endpoint->config, client->server_name);

    if (route >= endpoint->config->route_count)
        return waiter->group;
    endpoint_hold(endpoint);
    endpoint_release(client->endpoint);
    client->endpoint = endpoint;
    return endpoint->groups[route];
}

void queued_clients_adopt(struct endpoint *endpoint)
{
    client_queue_regroup(registry_queue(endpoint->upstreams), regroup, endpoint);
}
