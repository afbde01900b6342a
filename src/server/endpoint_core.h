/*
 * All that an open session needs of its endpoint. It holds no routes, certificates or rules, so a
 * long session keeps no old configuration alive. Counted, immutable, and for any thread.
 */
#pragma once

#include "config/config.h"
#include "net/quota.h"
#include "server/limits/bandwidth.h"
#include "server/limits/source_limits.h"
#include "server/shared.h"
#include "server/stats/stats.h"

struct endpoint_core {
    atomic_uint references;
    bool echo;
    bool keep_tos;
    bool log_sessions;
    uint32_t datagram_rate_per_source;
    uint64_t tcp_idle_ms;
    uint64_t udp_idle_ms;
    uint64_t exchange_idle_ms;
    uint64_t half_close_ms;
    /* These go with the name, and so outlive reloads. */
    struct endpoint_stats *stats;
    struct share *share;
    struct udp_holdings *udp;
    struct bandwidth *bandwidth;
    struct source_limits *source_limits; /* NULL without caps by source */
    char name[];
};

/* It carries on the state of `previous`, unless that is NULL. Returns NULL when out of memory. */
struct endpoint_core *endpoint_core_create(const struct endpoint_config *config,
                                           const struct endpoint_core *previous,
                                           struct server_shared *shared);
struct endpoint_core *endpoint_core_hold(struct endpoint_core *core);
/* Takes NULL. */
void endpoint_core_release(struct endpoint_core *core);
