/* The endpoints of one configuration, as an immutable, counted value for any thread. */
#pragma once

#include "server/endpoint.h"

struct roster {
    atomic_uint references;
    size_t configured; /* in the order of the file; the rest are those that a reload removed */
    size_t count;
    struct endpoint **by_name;
    struct endpoint *endpoints[];
};

/*
 * Takes accounts over from `previous`, which may be NULL, and lists its other endpoints for as long
 * as they can have sessions. Returns NULL when out of memory.
 */
struct roster *roster_create(const struct config *config, const struct roster *previous,
                             unsigned lane_count);

struct roster *roster_hold(struct roster *roster);

/* Both take a NULL roster. */
void roster_release(struct roster *roster);
struct endpoint *roster_find(const struct roster *roster, const char *name);

/* Where an endpoint that it has stands in `by_name`. */
size_t roster_position(const struct roster *roster, const char *name);

/* A copy that lists these as removed, too. Returns NULL when out of memory. */
struct roster *roster_with_removed(const struct roster *roster, struct endpoint *const *removed,
                                   size_t count);
