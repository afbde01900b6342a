/* A configured endpoint at run time. Counted, and shared by every lane that has its sessions. */
#pragma once

#include "config/config.h"
#include "session/account.h"

struct endpoint {
    atomic_uint references;
    struct endpoint_config *config;
    struct account *account;
};

/* It carries on the account of `previous`, unless that is NULL. Returns NULL when out of memory. */
struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 unsigned lane_count);

/* Both take NULL. */
struct endpoint *endpoint_hold(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);

/* The upstream of the listener that is `port_offset` ports into its range. */
union ip endpoint_upstream(const struct endpoint *endpoint, uint16_t port_offset);

static inline bool endpoint_serves(const struct endpoint *endpoint, enum protocol protocol)
{
    return protocol == PROTOCOL_TCP ? endpoint->config->tcp : endpoint->config->udp;
}
