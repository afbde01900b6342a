#include "server/endpoint.h"

#include <stdlib.h>

static void destroy(struct endpoint *endpoint)
{
    for (size_t i = 0; i < endpoint->config->route_count; i++) {
        group_release(endpoint->groups[i]);
        route_stats_release(endpoint_route_stats(endpoint, i));
    }
    free(endpoint->route_stats);
    registry_destroy(endpoint->upstreams);

    share_release(endpoint->monitor_share);
    endpoint_core_release(endpoint->core);
    endpoint_config_release(endpoint->config);
    free(endpoint);
}

/* Returns false when out of memory. */
static bool create_groups(struct endpoint *endpoint)
{
    const struct endpoint_config *config = endpoint->config;

    struct group_settings *shared[2] = {NULL, NULL}; /* the endpoint's, without UDP and with it */
    bool whole = true;

    for (size_t i = 0; i < config->route_count && whole; i++) {
        const struct route_config *route = &config->routes[i];
        struct group_settings *own = NULL;
        struct group_settings **settings =
            route->settings == &config->settings ? &shared[route->udp] : &own;

        if (*settings || (*settings = group_settings_create(route)))
            endpoint->groups[i] = registry_create_group(endpoint->upstreams, route, *settings);
        group_settings_release(own);
        whole = endpoint->groups[i];
    }
    group_settings_release(shared[false]);
    group_settings_release(shared[true]);
    return whole;
}

/* Returns false when out of memory. */
static bool create_route_stats(struct endpoint *endpoint, const struct endpoint *previous)
{
    const struct endpoint_config *config = endpoint->config;
    bool whole =
        (endpoint->route_stats = calloc(config->route_count, sizeof(struct route_stats *)));

    for (size_t i = 0; i < config->route_count && whole; i++) {
        const char *name = config->routes[i].name;
        const struct route_config *same =
            previous ? config_find_route(previous->config, name) : NULL;

        whole = (endpoint->route_stats[i] =
                     same ? route_stats_hold(previous->route_stats[same - previous->config->routes])
                          : route_stats_create(name));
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
        create_groups(endpoint) && (!config->route_index || create_route_stats(endpoint, previous)))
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

size_t endpoint_find_route(const struct endpoint *endpoint, const struct route_stats *earlier)
{
    const struct endpoint_config *config = endpoint->config;

    if (!earlier || !config->route_index)
        return config->has_forward ? config->route_count - 1 : ROUTE_NONE;
    const struct route_config *route = config_find_route(config, earlier->name);
    return route ? (size_t)(route - config->routes) : ROUTE_NONE;
}

bool endpoint_checks(const struct endpoint *endpoint, const struct upstream *upstream)
{
    const struct route_config *route = config_find_route(endpoint->config, upstream->key.scope);

    return (route ? route->settings : &endpoint->config->settings)->check.interval_ms > 0;
}

bool endpoint_sessions_depend_on_health(const struct endpoint *endpoint, uint64_t now_ms)
{
    const struct endpoint_config *config = endpoint->config;
    bool depend = client_queue_depth(registry_queue(endpoint->upstreams)) > 0;

    for (size_t i = 0; i < config->route_count && !depend; i++)
        depend = config->routes[i].settings->on_down == CONFIG_ON_DOWN_CLOSE ||
                 config->routes[i].settings->when_all_down == CONFIG_ALL_DOWN_QUEUE ||
                 group_awaits_verdict(endpoint->groups[i], now_ms);
    return depend && stats_sessions(endpoint->core->stats) > 0;
}
