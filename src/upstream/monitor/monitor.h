/* The checks and look-ups of one configuration. Use it on its lane only. */
#pragma once

#include "upstream/check/check.h"
#include "upstream/group.h"
#include "upstream/registry.h"

enum {
    MONITOR_FIRST_ANSWERS_MS = 1000
};

struct monitor;

/*
 * Shares the resolver of `previous`, which may be NULL, and changes nothing until it starts.
 * Returns NULL when out of memory.
 */
struct monitor *monitor_create(struct lane *lane, const struct monitor *previous);

/* Stops the look-ups and the checks that no other monitor has. Takes NULL. */
void monitor_destroy(struct monitor *monitor);

/*
 * The groups, one for each route, the registry and the share must outlive the monitor, and the
 * configuration must last until it starts. Without a configuration the resolver stays as it is.
 * Returns NULL, or a static cause.
 */
const char *monitor_add(struct monitor *monitor, const struct config *config,
                        struct upstream_group *const *groups, struct registry *registry,
                        struct share *share);

/* Adds the upstreams of this moment, and follows no SRV records. False when out of memory. */
bool monitor_add_upstreams(struct monitor *monitor, struct upstream_group *const *groups,
                           const struct registry *registry, struct share *share);

/*
 * Runs `prepared`, perhaps at once, when every name that has no address yet has been asked for, or
 * after a second. SRV records get a second more for their targets. `prepared` may be NULL.
 * Call it in the turn in which the previous monitor is destroyed.
 */
void monitor_start(struct monitor *monitor, struct task *prepared);
