/*
 * The bandwidth caps of an endpoint, and their buckets. They go with its name, so a reload reaches
 * the sessions that are open. Counted, and for any thread.
 */
#pragma once

#include "net/udp/datagram.h"
#include "server/limits/source_limits.h"

struct bandwidth {
    atomic_uint references;
    atomic_bool is_capped;
    atomic_uint generation; /* grows when a cap changes */
    _Atomic uint64_t rates[BANDWIDTH_SCOPES];
    struct bucket buckets[2];                /* by the side that sends */
    _Atomic(struct source_limits *) sources; /* made on first use */
};

/* The caps that hold for one client, as they were at one moment. Starts zeroed. */
struct client_caps {
    unsigned generation;
    struct source_usage *source;
    struct cap of[2][BANDWIDTH_SCOPES]; /* by the side that sends */
};

/* It has no cap yet. Returns NULL when out of memory. */
struct bandwidth *bandwidth_create(void);
struct bandwidth *bandwidth_hold(struct bandwidth *bandwidth);

/* Takes NULL. */
void bandwidth_release(struct bandwidth *bandwidth);

/* On lane 0. */
void bandwidth_set(struct bandwidth *bandwidth, const uint64_t rates[BANDWIDTH_SCOPES]);

/*
 * Brings `caps` up to date. `own` are the session's two buckets, or NULL for no cap by session.
 * Returns false, with no change, when out of memory.
 */
bool bandwidth_enter(struct bandwidth *bandwidth, const union ip *client, struct bucket *own,
                     uint64_t now_ms, struct client_caps *caps);
void bandwidth_leave(struct bandwidth *bandwidth, const struct client_caps *caps, uint64_t now_ms);

/* For datagrams that have no lasting session to wait in: how many of the run may pass now. */
size_t bandwidth_take_datagrams(struct bandwidth *bandwidth, const union ip *client, enum side side,
                                const struct datagram_run *run, uint64_t now_ms);
