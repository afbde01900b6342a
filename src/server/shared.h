/* What the sessions of all lanes share. Any lane may use it. */
#pragma once

#include "net/quic/connections.h"
#include "net/quota.h"
#include "net/tls/handshake.h"
#include "server/blocklist.h"
#include "server/eviction.h"
#include "server/stats/census.h"

struct server_shared {
    struct quotas quotas;
    unsigned lane_count;
    struct share *spares; /* of the pipes and sockets that lanes keep for reuse */
    struct udp_ports local_ports;
    struct eviction_candidates candidates;
    struct quic_connections quic;
    _Atomic(struct offload *) offload; /* NULL until an endpoint asks for it, or if it failed */
    bool cannot_offload;               /* for lane 0 */
    atomic_uint offload_flows;         /* that are offloaded, or are candidates */
    struct blocklist blocklist;
    struct censuses censuses;
    atomic_uint_fast64_t last_session_id;
    atomic_bool log_sessions;
    atomic_bool is_predecessor;
    atomic_bool is_stopping;               /* no check runs any more, and so no client may wait */
    uint64_t drain_started_ms;             /* set before any lane hears of the drain */
    atomic_uint udp_ports[UINT16_MAX + 1]; /* how many of our sockets listen on each */
};

/* On zeroed memory. Returns false when out of memory. Clear it in either case. */
bool server_shared_init(struct server_shared *shared, unsigned lane_count,
                        struct executor *executor);
void server_shared_clear(struct server_shared *shared);

/* On lane 0: loads the program for `offload`, unless it is loaded or cannot ever be. */
void server_shared_enable_offload(struct server_shared *shared);
