/* A configured endpoint at run time. Counted, and shared by every lane that has its sessions. */
#pragma once

#include "server/source_limits.h"
#include "upstream/balancer.h"

struct endpoint {
    atomic_uint references;
    struct endpoint_config *config;
    struct endpoint_stats *stats;
    struct balancer *balancer;           /* NULL for echo */
    struct source_limits *source_limits; /* NULL without caps by source */
};

/* It carries on the state of `previous`, unless that is NULL. Returns NULL when out of memory. */
struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 unsigned lane_count);

/* Both take NULL. */
struct endpoint *endpoint_hold(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);

static inline bool endpoint_serves(const struct endpoint *endpoint, enum protocol protocol)
{
    return protocol == PROTOCOL_TCP ? endpoint->config->tcp : endpoint->config->udp;
}
