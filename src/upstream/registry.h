/*
 * The upstreams of one endpoint, by their addresses as written. Groups that name the same address
 * share one upstream, and so its health. Immutable, and for any thread.
 */
#pragma once

#include "upstream/group.h"

struct registry;

/* Takes upstreams over from `previous`, which may be NULL. Returns NULL when out of memory. */
struct registry *registry_create(const struct endpoint_config *config,
                                 const struct registry *previous);

/* These three take a NULL registry, which has no upstreams. */
void registry_destroy(struct registry *registry);
struct upstream *registry_find(const struct registry *registry, const char *address);
size_t registry_count(const struct registry *registry);

/* In the order of the file, and as the first group that names the upstream has it. */
struct member registry_get(const struct registry *registry, size_t index);

/* The group of a route of the registry's configuration. Returns NULL when out of memory. */
struct upstream_group *registry_create_group(const struct registry *registry,
                                             const struct route_config *route,
                                             struct group_settings *settings);
