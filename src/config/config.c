#include "config/config.h"

#include <stdlib.h>
#include <string.h>

const char *const config_model_names[] = {"single", "shared", "pool", NULL};

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->endpoint_count; i++)
        endpoint_config_release(config->endpoints[i]);
    free(config->endpoints);
    free(config->nameservers);
    free(config->warnings);
    endpoint_config_release(config->control);
    endpoint_config_release(config->metrics);
    free(config);
}

struct endpoint_config *endpoint_config_hold(struct endpoint_config *endpoint)
{
    atomic_fetch_add(&endpoint->references, 1);
    return endpoint;
}

static void route_clear(struct route_config *route, const struct endpoint_config *endpoint)
{
    for (size_t i = 0; i < route->upstream_count; i++)
        address_clear(&route->upstreams[i].address);
    free(route->upstreams);
    free(route->name);
    cidr_set_destroy(route->clients);
    if (route->settings != &endpoint->settings) {
        if (!endpoint->has_default_routes)
            route_settings_clear(route->settings, &endpoint->settings);
        free(route->settings);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): the defaults have no defaults.
void endpoint_config_release(struct endpoint_config *endpoint)
{
    if (!endpoint || atomic_fetch_sub(&endpoint->references, 1) > 1)
        return;
    for (size_t i = 0; i < endpoint->listen_count; i++)
        address_clear(&endpoint->listen[i]);
    for (size_t i = 0; i < endpoint->route_count; i++)
        route_clear(&endpoint->routes[i], endpoint);
    route_settings_clear(&endpoint->settings, endpoint->defaults ? &endpoint->defaults->settings
                                                                 : &route_settings_defaults);
    endpoint_config_release(endpoint->defaults);
    route_index_destroy(endpoint->route_index);
    cidr_set_destroy(endpoint->allow);
    cidr_set_destroy(endpoint->deny);
    cidr_set_destroy(endpoint->accept_proxy);

    free(endpoint->routes);
    free(endpoint->routes_by_name);
    free(endpoint->listen);
    free(endpoint->name);
    free(endpoint);
}

struct endpoint_config *endpoint_config_outline(const struct endpoint_config *endpoint)
{
    struct endpoint_config *outline = malloc(sizeof *outline);

    if (!outline)
        return NULL;
    *outline = (struct endpoint_config){
        .references = 1,
        .name = strdup(endpoint->name),
        .listen = calloc(endpoint->listen_count + 1, sizeof(struct address)),
        .tcp = endpoint->tcp,
        .udp = endpoint->udp,
        .echo = endpoint->echo,
        .settings = {.balance = endpoint->settings.balance},
        .keep_tos = endpoint->keep_tos,
        .log_sessions = endpoint->log_sessions,
        .offload = endpoint->offload,
        .tcp_idle_ms = endpoint->tcp_idle_ms,
        .udp_idle_ms = endpoint->udp_idle_ms,
        .exchange_idle_ms = endpoint->exchange_idle_ms,
        .half_close_ms = endpoint->half_close_ms,
        .max_sessions_per_source = endpoint->max_sessions_per_source,
        .session_rate_per_source = endpoint->session_rate_per_source,
        .datagram_rate_per_source = endpoint->datagram_rate_per_source,
    };

    memcpy(outline->bandwidth, endpoint->bandwidth, sizeof outline->bandwidth);

    bool whole = outline->name && outline->listen;
    for (size_t i = 0; i < endpoint->listen_count && whole; i++)
        whole = address_copy(&endpoint->listen[i], &outline->listen[outline->listen_count++]) == 0;
    if (whole)
        return outline;
    endpoint_config_release(outline);
    return NULL;
}

size_t config_route_for(const struct endpoint_config *endpoint, const struct route_query *query)
{
    size_t route =
        endpoint->route_index ? route_index_find(endpoint->route_index, query, false) : ROUTE_NONE;

    return route == ROUTE_NONE && endpoint->has_forward ? endpoint->route_count - 1 : route;
}

static int compare_with_name(const void *name, const void *route)
{
    return strcmp(name, (*(struct route_config *const *)route)->name);
}

const struct route_config *config_find_route(const struct endpoint_config *endpoint,
                                             const char *name)
{
    struct route_config **found =
        endpoint->routes_by_name ? bsearch(name, endpoint->routes_by_name, endpoint->route_count,
                                           sizeof(struct route_config *), compare_with_name)
                                 : NULL;

    return found ? *found : NULL;
}

const struct certificate_config *config_next_certificate(const struct endpoint_config *endpoint,
                                                         struct certificate_cursor *cursor)
{
    for (; cursor->settings <= endpoint->route_count; cursor->settings++, cursor->index = 0) {
        bool is_route = cursor->settings > 0;
        const struct route_settings *settings =
            is_route ? endpoint->routes[cursor->settings - 1].settings : &endpoint->settings;
        const struct tls_config *tls = &settings->tls;
        bool inherits = is_route && tls->certificates == endpoint->settings.tls.certificates;
        size_t count = inherits ? 0 : tls->count;

        if (cursor->index < count)
            return &tls->certificates[cursor->index++];
        if (cursor->index++ == count && settings->upstream_tls.own.path)
            return &settings->upstream_tls.own;
    }
    return NULL;
}
