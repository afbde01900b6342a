#include "server/endpoint.h"

#include <stdlib.h>

static void destroy(struct endpoint *endpoint)
{
    balancer_destroy(endpoint->balancer);
    source_limits_release(endpoint->source_limits);
    stats_release(endpoint->stats);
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
        .stats = previous ? stats_hold(previous->stats) : stats_create(lane_count),
    };
    if (!config->echo)
        endpoint->balancer = balancer_create(config, previous ? previous->balancer : NULL);
    if (has_caps)
        endpoint->source_limits = previous && previous->source_limits
                                      ? source_limits_hold(previous->source_limits)
                                      : source_limits_create();

    if (endpoint->stats && (endpoint->balancer || config->echo) &&
        (endpoint->source_limits || !has_caps))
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
