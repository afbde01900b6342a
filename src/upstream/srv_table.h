/* The `srv` names of one endpoint, and the upstreams that they give its routes. For lane 0. */
#pragma once

#include "upstream/srv.h"

/* Its names never change, so any thread may read their placeholders. */
struct srv_table {
    size_t count;
    struct srv *by_name[];
};

/*
 * Takes names over from `previous`, which may be NULL. The table is NULL for an endpoint that has
 * no `srv`. Returns false when out of memory.
 */
bool srv_table_create(const struct endpoint_config *config, const struct srv_table *previous,
                      struct srv_table **table);

/* The rest take a NULL table. Any thread may destroy one. */
void srv_table_destroy(struct srv_table *table);
struct srv *srv_table_find(const struct srv_table *table, const char *name);

/* It moves on whenever the members of any name change. */
unsigned srv_table_version(const struct srv_table *table);

/* A route with the members of the moment in place of each `srv`. It borrows their addresses. */
struct expanded_route {
    size_t count;
    struct upstream_config upstreams[BOUND_UPSTREAMS]; /* a weight may be 0 */
    struct srv *first;                                 /* of the route's names, or NULL */
    struct srv *cut; /* one that has members for which there was no room, or NULL */
};

void srv_table_expand(const struct srv_table *table, const struct route_config *route,
                      struct expanded_route *expanded);
