#include "server/stats/stats.h"

#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE_BYTES = 64
};

const char *const protocol_names[] = {[PROTOCOL_TCP] = "tcp", [PROTOCOL_UDP] = "udp"};

const char *const close_reason_names[] = {
    [CLOSE_FINISHED] = "finished",
    [CLOSE_CLIENT_RESET] = "client_reset",
    [CLOSE_UPSTREAM_RESET] = "upstream_reset",
    [CLOSE_CONNECT_FAILED] = "connect_failed",
    [CLOSE_CONNECT_TIMEOUT] = "connect_timeout",
    [CLOSE_IDLE_TIMEOUT] = "idle_timeout",
    [CLOSE_HALF_CLOSE_TIMEOUT] = "half_close_timeout",
    [CLOSE_STOPPED] = "stopped",
    [CLOSE_KILLED] = "killed",
    [CLOSE_BLOCKED] = "blocked",
    [CLOSE_NO_RESOURCES] = "no_resources",
    [CLOSE_LOOP] = "loop",
    [CLOSE_NO_UPSTREAM] = "no_upstream",
    [CLOSE_UPSTREAM_DOWN] = "upstream_down",
    [CLOSE_BAD_HEADER] = "bad_header",
    [CLOSE_HANDSHAKE_TIMEOUT] = "handshake_timeout",
    [CLOSE_REFUSED] = "refused",
    [CLOSE_TLS_FAILED] = "tls_failed",
    [CLOSE_UPSTREAM_TLS_FAILED] = "upstream_tls_failed",
    [CLOSE_NO_ROUTE] = "no_route",
    [CLOSE_ROUTE_CHANGED] = "route_changed",
    [CLOSE_EVICTED] = "evicted",
    [CLOSE_QUEUE_TIMEOUT] = "queue_timeout",
};

const char *const refusal_names[] = {
    [REFUSAL_MAX_SESSIONS] = "max_sessions",
    [REFUSAL_DESCRIPTORS] = "descriptors",
    [REFUSAL_MEMORY] = "memory",
    [REFUSAL_DENIED] = "denied",
    [REFUSAL_BLOCKED] = "blocked",
    [REFUSAL_UNTRUSTED] = "untrusted",
    [REFUSAL_SOURCE_SESSIONS] = "source_sessions",
    [REFUSAL_SOURCE_RATE] = "source_rate",
    [REFUSAL_NO_UPSTREAM] = "no_upstream",
    [REFUSAL_HANDSHAKES] = "handshakes",
    [REFUSAL_PORTS] = "ports",
    [REFUSAL_QUEUE_FULL] = "queue_full",
    [REFUSAL_NO_ROUTE] = "no_route",
};

const char *const drop_reason_names[] = {
    [DROP_REFUSED] = "refused",
    [DROP_IGNORED] = "ignored",
    [DROP_TRUNCATED] = "truncated",
    [DROP_SEND_FAILED] = "send_failed",
    [DROP_OVERFLOW] = "overflow",
    [DROP_RATE] = "rate",
    [DROP_BAD_HEADER] = "bad_header",
    [DROP_EXTRA_REPLY] = "extra_reply",
    [DROP_QUIC_INCOMPLETE] = "quic_incomplete",
    [DROP_QUIC_RATE] = "quic_rate",
    [DROP_QUIC_VERSION] = "quic_version",
    [DROP_BANDWIDTH] = "bandwidth",
};

const uint64_t connect_bounds_us[] = {100,   500,    1000,   5000,    10000,
                                      50000, 100000, 500000, 1000000, 5000000};

struct endpoint_stats *stats_create(unsigned lane_count)
{
    struct endpoint_stats *stats =
        calloc(1, sizeof *stats + lane_count * sizeof stats->counters[0]);

    if (stats) {
        stats->references = 1;
        stats->lane_count = lane_count;
    }
    return stats;
}

struct endpoint_stats *stats_hold(struct endpoint_stats *stats)
{
    stats->references++;
    return stats;
}

void stats_release(struct endpoint_stats *stats)
{
    if (!stats || --stats->references > 0)
        return;
    for (unsigned lane = 0; lane < stats->lane_count; lane++)
        for (unsigned protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
            free(stats->counters[lane][protocol]);
    free(stats);
}

struct counters *stats_counters(struct endpoint_stats *stats, unsigned lane, enum protocol protocol)
{
    static struct counters unread;
    struct counters *counters = stats->counters[lane][protocol];

    if (counters)
        return counters;
    counters = aligned_alloc(CACHE_LINE_BYTES,
                             (sizeof *counters / CACHE_LINE_BYTES + 1) * CACHE_LINE_BYTES);
    if (!counters)
        return &unread;
    memset(counters, 0, sizeof *counters);
    stats->counters[lane][protocol] = counters;
    return counters;
}

bool stats_sum(const struct endpoint_stats *stats, enum protocol protocol, struct counters *sum)
{
    bool any = false;

    for (unsigned lane = 0; lane < stats->lane_count; lane++) {
        const struct counters *counters = stats->counters[lane][protocol];
        for (size_t i = 0; counters && i < sizeof *sum / sizeof(counter); i++)
            counter_add((counter *)sum + i, ((const counter *)counters)[i]);
        any |= counters != NULL;
    }
    return any;
}

void stats_note_connect(struct counters *counters, uint64_t duration_us)
{
    unsigned bound = 0;

    while (bound < CONNECT_BOUND_COUNT && duration_us > connect_bounds_us[bound])
        bound++;
    counter_add(&counters->connects[bound], 1);
    counter_add(&counters->connect_us, duration_us);
}
