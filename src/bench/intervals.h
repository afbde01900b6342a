/*
 * The lines of --interval. A message counts in the interval in which it was sent, so a line waits
 * until the last of its messages has returned or been given up.
 */
#pragma once

#include "bench/options.h"
#include "bench/tally.h"

struct interval {
    struct interval *next;
    uint64_t number; /* from 0 */
    uint64_t in_flight;
    struct tally tallies[]; /* one for each target */
};

/* Those that are not printed yet. Starts zeroed. */
struct intervals {
    uint64_t began_ns;
    uint64_t count; /* that have been opened */
    struct interval *oldest;
    struct interval *newest;
};

/* The interval of this moment. Returns NULL without --interval, and when out of memory. */
struct interval *intervals_at(struct intervals *intervals, const struct options *options,
                              uint64_t now_ns);

/* Prints and frees those that have ended and settled. At the end of a run, pass UINT64_MAX. */
void intervals_print(struct intervals *intervals, const struct options *options, uint64_t now_ns);
