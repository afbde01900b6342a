/* A TCP client in its endpoint's queue, which follows the endpoint through reloads. */
#pragma once

#include "server/endpoint.h"

struct server;

struct queued_client {
    struct waiter waiter;
    struct endpoint *endpoint; /* counted; that of the waiter's group */
    struct route_stats *route; /* counted, or NULL */
};

/* As client_queue_join. It waits for the endpoint in force, which a reload may have replaced. */
bool queued_client_join(struct queued_client *client, struct server *server, unsigned max);

/* The endpoint is now in force. Its queued clients wait for its upstreams, if it has a route. */
void queued_clients_adopt(struct endpoint *endpoint);
