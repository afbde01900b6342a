/* What became of the messages to one target, in a whole run or in one interval. */
#pragma once

#include <stdint.h>

struct tally {
    uint64_t completed;
    uint64_t lost;     /* sent, and not returned intact in time */
    uint64_t not_sent; /* due, but this program or this machine could not send them */
    double latency_ns; /* the sum */
    double jitter_ns;  /* the sum of the changes from one round trip of a client to its next */
    uint64_t jitter_count;
};

static inline double tally_loss_percent(const struct tally *tally)
{
    return tally->lost ? 100 * (double)tally->lost / (double)(tally->lost + tally->completed) : 0;
}

static inline double tally_latency_us(const struct tally *tally)
{
    return tally->completed ? tally->latency_ns / (double)tally->completed / 1e3 : 0;
}

static inline double tally_jitter_us(const struct tally *tally)
{
    return tally->jitter_count ? tally->jitter_ns / (double)tally->jitter_count / 1e3 : 0;
}
