/* A configured endpoint at run time. Counted, and shared by every lane that has its sessions. */
#pragma once

#include "server/endpoint_core.h"
#include "upstream/registry.h"

struct endpoint {
    atomic_uint references;
    struct endpoint_config *config;
    struct endpoint_core *core;
    struct share *monitor_share; /* of its checks and look-ups */
    struct registry *upstreams;
    /* An endpoint that forwards nowhere has none of these. */
    struct group_settings *settings;
    struct upstream_group *groups[]; /* one for each of the configuration's routes */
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

/* The group of `forward`, which takes the UDP sessions, or NULL for echo. */
static inline struct upstream_group *endpoint_udp_group(const struct endpoint *endpoint)
{
    size_t count = endpoint->config->route_count;

    return count > 0 ? endpoint->groups[count - 1] : NULL;
}

static inline bool endpoint_serves(const struct endpoint *endpoint, enum protocol protocol)
{
    return protocol == PROTOCOL_TCP ? endpoint->config->tcp : endpoint->config->udp;
}
