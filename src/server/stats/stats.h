/* What is counted for an endpoint. The stats go with a name, and so outlive reloads. */
#pragma once

#include "base/counter.h"
#include "offload/state.h"

#include <stdbool.h>
#include <time.h>

enum protocol {
    PROTOCOL_TCP,
    PROTOCOL_UDP,
    PROTOCOL_COUNT
};

/* Sides index the two sockets of a session, and the flows and counts that start at them. */
enum side {
    SIDE_CLIENT,
    SIDE_UPSTREAM
};

enum close_reason {
    CLOSE_FINISHED,
    CLOSE_CLIENT_RESET,
    CLOSE_UPSTREAM_RESET,
    CLOSE_CONNECT_FAILED,
    CLOSE_CONNECT_TIMEOUT,
    CLOSE_IDLE_TIMEOUT,
    CLOSE_HALF_CLOSE_TIMEOUT,
    CLOSE_STOPPED,
    CLOSE_KILLED,
    CLOSE_BLOCKED,
    CLOSE_NO_RESOURCES,
    CLOSE_LOOP,
    CLOSE_NO_UPSTREAM,
    CLOSE_UPSTREAM_DOWN,
    CLOSE_BAD_HEADER,
    CLOSE_HANDSHAKE_TIMEOUT,
    CLOSE_REFUSED,
    CLOSE_TLS_FAILED,
    CLOSE_UPSTREAM_TLS_FAILED,
    CLOSE_NO_ROUTE,
    CLOSE_ROUTE_CHANGED,
    CLOSE_EVICTED,
    CLOSE_QUEUE_TIMEOUT,
    CLOSE_REASON_COUNT
};

enum refusal {
    REFUSAL_MAX_SESSIONS,
    REFUSAL_DESCRIPTORS,
    REFUSAL_MEMORY,
    REFUSAL_DENIED,
    REFUSAL_BLOCKED,
    REFUSAL_UNTRUSTED,
    REFUSAL_SOURCE_SESSIONS,
    REFUSAL_SOURCE_RATE,
    REFUSAL_NO_UPSTREAM,
    REFUSAL_HANDSHAKES,
    REFUSAL_PORTS,
    REFUSAL_QUEUE_FULL,
    REFUSAL_NO_ROUTE,
    REFUSAL_COUNT
};

enum drop_reason {
    DROP_REFUSED,
    DROP_IGNORED,
    DROP_TRUNCATED,
    DROP_SEND_FAILED,
    DROP_OVERFLOW,
    DROP_RATE,
    DROP_BAD_HEADER,
    DROP_EXTRA_REPLY,
    DROP_QUIC_INCOMPLETE,
    DROP_QUIC_RATE,
    DROP_QUIC_VERSION,
    DROP_BANDWIDTH,
    DROP_REASON_COUNT
};

enum {
    CONNECT_BOUND_COUNT = 10
};

extern const char *const protocol_names[PROTOCOL_COUNT];
extern const char *const close_reason_names[CLOSE_REASON_COUNT];
extern const char *const refusal_names[REFUSAL_COUNT];
extern const char *const drop_reason_names[DROP_REASON_COUNT];
extern const uint64_t connect_bounds_us[CONNECT_BOUND_COUNT];

/* One protocol of an endpoint on one lane, or a sum of those. It holds nothing but counters. */
struct counters {
    counter bytes[2];
    counter datagrams[2];
    counter opened;
    counter closed[CLOSE_REASON_COUNT];
    counter refused[REFUSAL_COUNT];
    counter dropped[DROP_REASON_COUNT];
    counter connects[CONNECT_BOUND_COUNT + 1]; /* by the first bound that they kept, or none */
    counter connect_us;
    counter queue_waits; /* that have ended, in whatever way */
    counter queue_wait_ms;
    counter offloaded;     /* of `datagrams`, those that the kernel carried */
    counter handshakes[2]; /* full, and resumed */
};

/* Counted, and for any thread. */
struct endpoint_stats {
    atomic_uint references;
    atomic_uint sessions[PROTOCOL_COUNT];
    atomic_uint offload[OFFLOAD_STATE_COUNT]; /* UDP flows; the new ones are not counted */
    unsigned lane_count;
    _Atomic(struct counters *) counters[][PROTOCOL_COUNT]; /* by lane; made on first use */
};

/* What is counted for the daemon as a whole. Lane 0 writes it, and any thread may read it. */
struct daemon_stats {
    _Atomic time_t started; /* of the first process, since counters pass through upgrades */
    counter reloads_succeeded;
    counter reloads_failed;
    counter upgrades_succeeded;
    counter upgrades_failed;
};

/* Returns NULL when out of memory. */
struct endpoint_stats *stats_create(unsigned lane_count);
struct endpoint_stats *stats_hold(struct endpoint_stats *stats);

/* Takes NULL. */
void stats_release(struct endpoint_stats *stats);

/* On that lane. Out of memory, it returns counters that nobody reads. */
struct counters *stats_counters(struct endpoint_stats *stats, unsigned lane,
                                enum protocol protocol);

/* Adds the protocol's counters to `sum`, and returns whether there were any. */
bool stats_sum(const struct endpoint_stats *stats, enum protocol protocol, struct counters *sum);

static inline unsigned stats_sessions(const struct endpoint_stats *stats)
{
    return stats->sessions[PROTOCOL_TCP] + stats->sessions[PROTOCOL_UDP];
}

void stats_note_connect(struct counters *counters, uint64_t duration_us);
