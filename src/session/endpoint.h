/* A configured endpoint at run time. Counted, and shared by every lane that has its sessions. */
#pragma once

#include "config/config.h"

struct endpoint {
    atomic_uint references;
    struct endpoint_config *config;
    atomic_uint sessions[2]; /* by enum protocol */
};

/* Returns NULL when out of memory. */
struct endpoint *endpoint_create(struct endpoint_config *config);

/* Both take NULL. */
struct endpoint *endpoint_hold(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);

/* The upstream of the listener that is `port_offset` ports into its range. */
union ip endpoint_upstream(const struct endpoint *endpoint, uint16_t port_offset);
