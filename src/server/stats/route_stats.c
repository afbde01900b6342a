#include "server/stats/route_stats.h"

#include <stdlib.h>
#include <string.h>

struct route_stats *route_stats_create(const char *name)
{
    struct route_stats *stats = calloc(1, sizeof *stats + strlen(name) + 1);

    if (stats) {
        stats->references = 1;
        memcpy(stats->name, name, strlen(name) + 1);
    }
    return stats;
}

struct route_stats *route_stats_hold(struct route_stats *stats)
{
    if (stats)
        stats->references++;
    return stats;
}

void route_stats_release(struct route_stats *stats)
{
    if (stats && --stats->references == 0)
        free(stats);
}

struct route_stats *route_stats_enter(struct route_stats *stats)
{
    if (stats)
        stats->sessions++;
    return route_stats_hold(stats);
}

void route_stats_leave(struct route_stats *stats)
{
    if (stats)
        stats->sessions--;
    route_stats_release(stats);
}
