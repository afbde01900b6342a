#include "bench/intervals.h"

#include "bench/report.h"

#include <stdlib.h>
#include <sys/param.h>

static uint64_t number_at(const struct intervals *intervals, const struct options *options,
                          uint64_t now_ns)
{
    return (now_ns - MIN(intervals->began_ns, now_ns)) / options->interval_ns;
}

struct interval *intervals_at(struct intervals *intervals, const struct options *options,
                              uint64_t now_ns)
{
    if (options->interval_ns == 0)
        return NULL;
    while (!intervals->oldest || intervals->count <= number_at(intervals, options, now_ns)) {
        struct interval *next =
            calloc(1, sizeof *next + options->target_count * sizeof *next->tallies);
        if (!next)
            return NULL;
        next->number = intervals->count++;
        *(intervals->oldest ? &intervals->newest->next : &intervals->oldest) = next;
        intervals->newest = next;
    }
    return intervals->newest;
}

void intervals_print(struct intervals *intervals, const struct options *options, uint64_t now_ns)
{
    struct interval *oldest;

    while ((oldest = intervals->oldest) && oldest->in_flight == 0 &&
           oldest->number < number_at(intervals, options, now_ns)) {
        report_interval(options, oldest);
        intervals->oldest = oldest->next;
        free(oldest);
    }
}
