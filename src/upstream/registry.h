/*
 * The upstreams of one endpoint, by their addresses as written or as SRV records give them. Groups
 * that name the same address share one upstream, and so its health, unless a route has upstreams of
 * its own. It also keeps the upstreams that a reload or the DNS has removed, for as long as they
 * can have sessions.
 *
 * SRV records change it on lane 0. Other threads, and readers that take several turns, go through
 * a snapshot, unless a function says otherwise.
 */
#pragma once

#include "upstream/client_queue.h"
#include "upstream/group.h"
#include "upstream/srv_table.h"

struct registry;

/*
 * Takes upstreams and SRV records over from `previous`, which may be NULL. A configuration with
 * `srv` must outlast it. Returns NULL when out of memory.
 */
struct registry *registry_create(const struct endpoint_config *config,
                                 const struct registry *previous);

/* From any thread: a copy to count, to get from and to destroy. NULL when out of memory. */
struct registry *registry_snapshot(const struct registry *registry);

/* From any thread. Takes NULL. */
void registry_destroy(struct registry *registry);

/* Its configuration is now in force. `on_loss` is for upstreams with on_down = "close". */
void registry_commit(struct registry *registry, const struct endpoint_config *config,
                     struct task *on_loss);

/* Whether on_down = "close" holds for any of its upstreams. */
bool registry_closes_sessions(const struct registry *registry);

/* From any thread. */
struct client_queue *registry_queue(const struct registry *registry);

/*
 * These three know only the upstreams that are configured. Any thread may find, but only to learn
 * whether the address is there.
 */
struct upstream *registry_find(const struct registry *registry, struct upstream_key key);
size_t registry_count(const struct registry *registry);
/* Route by route, and as the first group that names the upstream has it. */
struct member registry_get(const struct registry *registry, size_t index);

/* The removed upstreams follow the others, so registry_get takes any index below this. */
size_t registry_count_with_removed(const struct registry *registry);

/*
 * From any thread, for what another process hands over: finds the upstream, or else adds it as a
 * removed one. It stays at least until the next registry_commit. Returns NULL for what is no
 * upstream's address, and when out of memory.
 */
struct upstream *registry_adopt(struct registry *registry, const char *endpoint_name,
                                struct upstream_key key);

/*
 * After the upstreams of another process are adopted: an address that was disabled there is so in
 * every scope that it has here. Returns false when out of memory.
 */
bool registry_spread_disabled(struct registry *registry);

/* The group of a route of the registry's configuration. Returns NULL when out of memory. */
struct upstream_group *registry_create_group(struct registry *registry,
                                             const struct route_config *route,
                                             struct group_settings *settings);

/* NULL unless the configuration has `srv`, which the next two require. */
struct srv_table *registry_srv_table(const struct registry *registry);

/* Lists the members that the records now give. Returns false when out of memory. */
bool registry_update(struct registry *registry);

/* The same, and also puts them in force in the groups that it has created. */
bool registry_activate(struct registry *registry);
