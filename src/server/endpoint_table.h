/* The endpoints of one configuration, as an immutable, counted value for any thread. */
#pragma once

#include "server/endpoint.h"

struct endpoint_table {
    atomic_uint references;
    size_t configured; /* in the order of the file; the rest are those that a reload removed */
    size_t count;
    struct endpoint **by_name;
    struct endpoint *endpoints[];
};

/*
 * Takes the stats over from `previous`, which may be NULL, and lists its other endpoints for as
 * long as they can have sessions. Returns NULL when out of memory.
 */
struct endpoint_table *endpoint_table_create(const struct config *config,
                                             const struct endpoint_table *previous,
                                             struct server_shared *shared);

struct endpoint_table *endpoint_table_hold(struct endpoint_table *table);

/* Both take a NULL table. */
void endpoint_table_release(struct endpoint_table *table);
struct endpoint *endpoint_table_find(const struct endpoint_table *table, const char *name);

/* Where an endpoint that it has stands in `by_name`. */
size_t endpoint_table_position(const struct endpoint_table *table, const char *name);

/* A copy that lists these as removed, too. Returns NULL when out of memory. */
struct endpoint_table *endpoint_table_with_removed(const struct endpoint_table *table,
                                                   struct endpoint *const *removed, size_t count);
