#include "server/endpoint.h"

#include <stdlib.h>

static void destroy(struct endpoint *endpoint)
{
    for (size_t i = 0; i < endpoint->config->route_count; i++)
        group_release(endpoint->groups[i]);
    registry_destroy(endpoint->upstreams);
    group_settings_release(endpoint->settings);

    share_release(endpoint->monitor_share);
    endpoint_core_release(endpoint->core);
    endpoint_config_release(endpoint->config);
    free(endpoint);
}

/* Returns false when out of memory. */
static bool create_groups(struct endpoint *endpoint)
{
    const struct endpoint_config *config = endpoint->config;

    endpoint->settings = group_settings_create(config);

    bool whole = endpoint->settings;
    for (size_t i = 0; i < config->route_count && whole; i++) {
        endpoint->groups[i] =
            registry_create_group(endpoint->upstreams, &config->routes[i], endpoint->settings);
        whole = endpoint->groups[i];
    }
    return whole;
}

struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 struct server_shared *shared)
{
    struct endpoint *endpoint =
        calloc(1, sizeof *endpoint + config->route_count * sizeof(struct upstream_group *));

    if (!endpoint)
        return NULL;
    *endpoint = (struct endpoint){
        .references = 1,
        .config = endpoint_config_hold(config),
        .core = endpoint_core_create(config, previous ? previous->core : NULL, shared),
        .upstreams = registry_create(config, previous ? previous->upstreams : NULL),
        .monitor_share =
            previous ? share_hold(previous->monitor_share) : share_create(&shared->quotas),
    };

    if (endpoint->core && endpoint->upstreams && endpoint->monitor_share &&
        (config->route_count == 0 || create_groups(endpoint)))
        return endpoint;
    destroy(endpoint);
    return NULL;
}

struct endpoint *endpoint_create_removed(const struct endpoint_config *config,
                                         const struct endpoint *previous,
                                         struct server_shared *shared)
{
    struct endpoint_config *outline = endpoint_config_outline(config);
    struct endpoint *endpoint = outline ? endpoint_create(outline, previous, shared) : NULL;

    endpoint_config_release(outline);
    return endpoint;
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
