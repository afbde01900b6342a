#include "bench/histogram.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS
};

/* Each power of two has the same number of buckets. */
void histogram_add(struct histogram *histogram, uint64_t value)
{
    unsigned shift = (unsigned)(63 - __builtin_clzll(value | STEPS) - HISTOGRAM_STEP_BITS);

    histogram->buckets[shift * STEPS + (value >> shift)]++;
    histogram->count++;
}

uint64_t histogram_quantile(const struct histogram *histogram, double fraction)
{
    uint64_t bucket = 0;
    uint64_t seen = histogram->buckets[0];

    while ((double)seen < fraction * (double)histogram->count)
        seen += histogram->buckets[++bucket];
    uint64_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((bucket - shift * STEPS + 1) << shift) - 1;
}
