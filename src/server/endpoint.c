#include "server/endpoint.h"

#include <stdlib.h>

static void destroy(struct endpoint *endpoint)
{
    for (size_t i = 0; i < endpoint->config->route_count; i++)
        group_release(endpoint->groups[i]);
    registry_destroy(endpoint->upstreams);
    group_settings_release(endpoint->settings);
    source_limits_release(endpoint->source_limits);
    share_release(endpoint->share);
    share_release(endpoint->monitor_share);
    stats_release(endpoint->stats);
    endpoint_config_release(endpoint->config);
    free(endpoint);
}

/* Returns false when out of memory. */
static bool create_groups(struct endpoint *endpoint, const struct endpoint *previous)
{
    const struct endpoint_config *config = endpoint->config;

    endpoint->settings = group_settings_create(config);
    endpoint->upstreams = registry_create(config, previous ? previous->upstreams : NULL);
    bool whole = endpoint->settings && endpoint->upstreams;
    for (size_t i = 0; i < config->route_count && whole; i++) {
        endpoint->groups[i] =
            registry_create_group(endpoint->upstreams, &config->routes[i], endpoint->settings);
        whole = endpoint->groups[i];
    }
    return whole;
}

struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 struct quotas *quotas, unsigned lane_count)
{
    struct endpoint *endpoint =
        calloc(1, sizeof *endpoint + config->route_count * sizeof(struct upstream_group *));
    bool has_caps = config->max_sessions_per_source || config->session_rate_per_source ||
                    config->datagram_rate_per_source;

    if (!endpoint)
        return NULL;
    *endpoint = (struct endpoint){
        .references = 1,
        .config = endpoint_config_hold(config),
        .stats = previous ? stats_hold(previous->stats) : stats_create(lane_count),
        .share = previous ? share_hold(previous->share) : share_create(quotas),
        .monitor_share = previous ? share_hold(previous->monitor_share) : share_create(quotas),
    };

    if (has_caps)
        endpoint->source_limits = previous && previous->source_limits
                                      ? source_limits_hold(previous->source_limits)
                                      : source_limits_create();

    if (endpoint->stats && endpoint->share && endpoint->monitor_share &&
        (endpoint->source_limits || !has_caps) &&
        (config->route_count == 0 || create_groups(endpoint, previous)))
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
