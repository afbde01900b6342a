#include "server/queued_client.h"

#include "base/macros.h"
#include "server/endpoint_table.h"
#include "server/internal.h"

static bool terminates_tls(const struct endpoint *endpoint, size_t route)
{
    return endpoint->config->routes[route].settings->tls.count > 0;
}

/* A client's handshake cannot be undone, and its plain text is not for upstreams that expect TLS.
 */
static bool can_serve(const struct endpoint *endpoint, size_t route,
                      const struct queued_client *client)
{
    return route != ROUTE_NONE && endpoint->config->routes[route].tcp &&
           terminates_tls(endpoint, route) ==
               terminates_tls(client->endpoint,
                              endpoint_find_route(client->endpoint, client->route));
}

static struct upstream_group *regroup(struct waiter *waiter, void *context)
{
    struct queued_client *client = CONTAINER_OF(waiter, struct queued_client, waiter);
    struct endpoint *endpoint = context;
    size_t route = endpoint_find_route(endpoint, client->route);

    if (!can_serve(endpoint, route, client))
        return waiter->group;
    endpoint_hold(endpoint);
    endpoint_release(client->endpoint);
    client->endpoint = endpoint;
    return endpoint->groups[route];
}

/* Under the lock, a reload either has put its endpoint in force, or will find the client queued. */
bool queued_client_join(struct queued_client *client, struct server *server, unsigned max)
{
    struct client_queue *queue = registry_queue(client->endpoint->upstreams);

    pthread_mutex_lock(&server->endpoints_lock);
    struct endpoint *current =
        endpoint_table_find(server->endpoints, client->endpoint->config->name);
    if (current && current != client->endpoint && registry_queue(current->upstreams) == queue) {
        client->waiter.group = regroup(&client->waiter, current);
        client->waiter.tried = (struct tried){0};
    }
    bool has_room = client_queue_join(queue, &client->waiter, max);
    pthread_mutex_unlock(&server->endpoints_lock);
    return has_room;
}

void queued_clients_adopt(struct endpoint *endpoint)
{
    client_queue_regroup(registry_queue(endpoint->upstreams), regroup, endpoint);
}
