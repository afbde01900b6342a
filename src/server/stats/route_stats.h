/* What is counted for a route. It goes with the route's name, and so outlives reloads. */
#pragma once

#include <stdatomic.h>

/* Counted, and for any thread. */
struct route_stats {
    atomic_uint references;
    atomic_uint sessions;
    atomic_uint_fast64_t opened;
    char name[];
};

/* Returns NULL when out of memory. */
struct route_stats *route_stats_create(const char *name);

/* The rest take NULL. */
struct route_stats *route_stats_hold(struct route_stats *stats);
void route_stats_release(struct route_stats *stats);

/* A session begins and ends its use of the route. It holds a reference meanwhile. */
struct route_stats *route_stats_enter(struct route_stats *stats);
void route_stats_leave(struct route_stats *stats);
