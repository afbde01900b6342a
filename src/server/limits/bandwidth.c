#include "server/limits/bandwidth.h"

#include <stdlib.h>

struct bandwidth *bandwidth_create(void)
{
    struct bandwidth *bandwidth = calloc(1, sizeof *bandwidth);

    return bandwidth ? bandwidth_hold(bandwidth) : NULL;
}

struct bandwidth *bandwidth_hold(struct bandwidth *bandwidth)
{
    bandwidth->references++;
    return bandwidth;
}

void bandwidth_release(struct bandwidth *bandwidth)
{
    if (!bandwidth || --bandwidth->references > 0)
        return;
    source_limits_release(bandwidth->sources);
    free(bandwidth);
}

void bandwidth_set(struct bandwidth *bandwidth, const uint64_t rates[BANDWIDTH_SCOPES])
{
    bool has_changed = false;
    bool is_capped = false;

    for (unsigned scope = 0; scope < BANDWIDTH_SCOPES; scope++) {
        has_changed |= atomic_exchange(&bandwidth->rates[scope], rates[scope]) != rates[scope];
        is_capped |= rates[scope] > 0;
    }
    bandwidth->generation += has_changed;
    bandwidth->is_capped = is_capped;
}

/* Returns NULL when out of memory. */
static struct source_usage *enter_source(struct bandwidth *bandwidth, const union ip *client,
                                         uint64_t now_ms)
{
    static const struct endpoint_config no_caps;
    enum refusal refusal;

    if (!bandwidth->sources) {
        struct source_limits *none = NULL;
        struct source_limits *made = source_limits_create();

        if (!made)
            return NULL;
        if (!atomic_compare_exchange_strong(&bandwidth->sources, &none, made))
            source_limits_release(made);
    }
    return source_limits_enter(bandwidth->sources, &no_caps, client, now_ms, &refusal);
}

bool bandwidth_enter(struct bandwidth *bandwidth, const union ip *client, struct bucket *own,
                     uint64_t now_ms, struct client_caps *caps)
{
    unsigned generation = bandwidth->generation;

    if (bandwidth->rates[BANDWIDTH_SOURCE] > 0 && !caps->source &&
        !(caps->source = enter_source(bandwidth, client, now_ms)))
        return false;

    struct bucket *buckets[BANDWIDTH_SCOPES] = {
        [BANDWIDTH_SESSION] = own,
        [BANDWIDTH_SOURCE] = caps->source ? source_limits_buckets(caps->source) : NULL,
        [BANDWIDTH_ENDPOINT] = bandwidth->buckets,
    };
    caps->generation = generation;
    for (unsigned scope = 0; scope < BANDWIDTH_SCOPES; scope++) {
        for (unsigned side = 0; side < 2 && buckets[scope]; side++) {
            caps->of[side][scope] = (struct cap){&buckets[scope][side], bandwidth->rates[scope]};
            bucket_renew(&buckets[scope][side], generation);
        }
    }
    return true;
}

void bandwidth_leave(struct bandwidth *bandwidth, const struct client_caps *caps, uint64_t now_ms)
{
    if (caps->source)
        source_limits_leave(bandwidth->sources, caps->source, now_ms);
}

static bool take_now(const struct cap caps[BANDWIDTH_SCOPES], size_t size, int64_t now_ns)
{
    for (const struct cap *cap = caps; cap < caps + BANDWIDTH_SCOPES; cap++)
        if (cap->rate > 0 && !cap_has_room(*cap, now_ns) && !cap_may_overtake(*cap, now_ns))
            return false;
    for (const struct cap *cap = caps; cap < caps + BANDWIDTH_SCOPES; cap++)
        if (cap->rate > 0 && cap_book(*cap, size, now_ns) > 0)
            cap_overtake(*cap, size, now_ns);
    return true;
}

size_t bandwidth_take_datagrams(struct bandwidth *bandwidth, const union ip *client, enum side side,
                                const struct datagram_run *run, uint64_t now_ms)
{
    struct client_caps caps = {0};
    size_t taken = 0;

    if (!bandwidth_enter(bandwidth, client, NULL, now_ms, &caps))
        return 0;
    while (
        taken < datagram_run_count(run) &&
        take_now(caps.of[side], datagram_run_at(run, taken).size, (int64_t)now_ms * MILLISECOND_NS))
        taken++;
    bandwidth_leave(bandwidth, &caps, now_ms);
    return taken;
}
