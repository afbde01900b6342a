#include "server/endpoint.h"

#include <stdlib.h>

static void destroy(struct endpoint *endpoint)
{
    balancer_destroy(endpoint->balancer);
    sources_release(endpoint->sources);
    account_release(endpoint->account);
    endpoint_config_release(endpoint->config);
    free(endpoint);
}

struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 unsigned lane_count)
{
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    bool has_caps = config->max_sessions_per_source || config->session_rate_per_source ||
                    config->datagram_rate_per_source;

    if (!endpoint)
        return NULL;
    *endpoint = (struct endpoint){
        .references = 1,
        .config = endpoint_config_hold(config),
        .account = previous ? account_hold(previous->account) : account_create(lane_count),
    };
    if (!config->echo)
        endpoint->balancer = balancer_create(config, previous ? previous->balancer : NULL);
    if (has_caps)
        endpoint->sources =
            previous && previous->sources ? sources_hold(previous->sources) : sources_create();

    if (endpoint->account && (endpoint->balancer || config->echo) &&
        (endpoint->sources || !has_caps))
        return endpoint;
    destroy(endpoint);
    return NULL;
}

struct endpoint *endpoint_hold(struct endpoint *endpoint)
{
    if (endpoint)
        endpoint->references++;
    return endpoint;
}

void endpoint_release(struct endpoint *endpoint)
{
    if (endpoint && --endpoint->references == 0)
        destroy(endpoint);
}
