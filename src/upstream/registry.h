/*
 * The upstreams of one endpoint, by their addresses as written. Groups that name the same address
 * share one upstream, and so its health. It also keeps the upstreams that a reload has removed, for
 * as long as they can have sessions. For any thread, and immutable once it is in use.
 */
#pragma once

#include "upstream/client_queue.h"
#include "upstream/group.h"

struct registry;

/* Takes upstreams over from `previous`, which may be NULL. Returns NULL when out of memory. */
struct registry *registry_create(const struct endpoint_config *config,
                                 const struct registry *previous);

/* Takes NULL. */
void registry_destroy(struct registry *registry);

/* Its configuration is now in force. `on_loss` is for its upstreams, and may be NULL. */
void registry_commit(const struct registry *registry, struct task *on_loss);

struct client_queue *registry_queue(const struct registry *registry);

/* These three know only the upstreams that are configured. */
struct upstream *registry_find(const struct registry *registry, const char *address);
size_t registry_count(const struct registry *registry);
/* In the order of the file, and as the first group that names the upstream has it. */
struct member registry_get(const struct registry *registry, size_t index);

/* The removed upstreams follow the others, so registry_get takes any index below this. */
size_t registry_count_with_removed(const struct registry *registry);

/*
 * For what another process hands over: finds the upstream, or else adds it as a removed one.
 * Returns NULL for what is no upstream's address, and when out of memory.
 */
struct upstream *registry_adopt(struct registry *registry, const char *endpoint_name,
                                const char *address);

/* The group of a route of the registry's configuration. Returns NULL when out of memory. */
struct upstream_group *registry_create_group(const struct registry *registry,
                                             const struct route_config *route,
                                             struct group_settings *settings);
