/* A configured endpoint at run time. Counted, and shared by every lane that has its sessions. */
#pragma once

#include "server/endpoint_core.h"
#include "server/stats/route_stats.h"
#include "upstream/registry.h"

struct endpoint {
    atomic_uint references;
    struct endpoint_config *config;
    struct endpoint_core *core;
    struct share *monitor_share; /* of its checks and look-ups */
    struct registry *upstreams;
    struct route_stats **route_stats; /* one for each route; NULL without `routes` */
    struct upstream_group *groups[];  /* one for each of the configuration's routes */
};

/* It carries on the state of `previous`, unless that is NULL. Returns NULL when out of memory. */
struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 struct server_shared *shared);

/* The same for an endpoint that is no longer configured. It keeps only what `status` shows. */
struct endpoint *endpoint_create_removed(const struct endpoint_config *config,
                                         const struct endpoint *previous,
                                         struct server_shared *shared);

/* Both take NULL. */
struct endpoint *endpoint_hold(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);

/* Takes ROUTE_NONE, as the next one does, and then returns NULL. */
static inline struct upstream_group *endpoint_group(const struct endpoint *endpoint, size_t route)
{
    return route == ROUTE_NONE ? NULL : endpoint->groups[route];
}

static inline struct route_stats *endpoint_route_stats(const struct endpoint *endpoint,
                                                       size_t route)
{
    return route == ROUTE_NONE || !endpoint->route_stats ? NULL : endpoint->route_stats[route];
}

/*
 * The route that takes the place of one of an earlier configuration, or ROUTE_NONE. `earlier` is
 * NULL if that configuration had no `routes`.
 */
size_t endpoint_find_route(const struct endpoint *endpoint, const struct route_stats *earlier);

/* Whether a check is configured for this upstream of the endpoint. */
bool endpoint_checks(const struct endpoint *endpoint, const struct upstream *upstream);

/* Whether a check or a look-up could end one of its open sessions, or end a client's wait. */
bool endpoint_sessions_depend_on_health(const struct endpoint *endpoint, uint64_t now_ms);

static inline bool endpoint_serves(const struct endpoint *endpoint, enum protocol protocol)
{
    return protocol == PROTOCOL_TCP ? endpoint->config->tcp : endpoint->config->udp;
}
