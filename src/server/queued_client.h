/* A TCP client in its endpoint's queue, which follows the endpoint through reloads. */
#pragma once

#include "server/endpoint.h"

struct queued_client {
    struct waiter waiter;
    struct endpoint *endpoint; /* counted; that of the waiter's group */
    const char *server_name;   /* by which it is routed */
};

/* The endpoint is now in force. Its queued clients wait for its upstreams, if it has a route. */
void queued_clients_adopt(struct endpoint *endpoint);
