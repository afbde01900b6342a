/* Durations, kept to within 1% in constant memory. */
#pragma once

#include <stdint.h>

enum {
    HISTOGRAM_STEP_BITS = 7
};

/* Starts zeroed. */
struct histogram {
    uint64_t count;

    uint64_t buckets[64 << HISTOGRAM_STEP_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value);

/* The value that this fraction did not exceed, rounded up; 0 when there are none. */
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);
