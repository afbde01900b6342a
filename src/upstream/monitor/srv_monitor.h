/*
 * A monitor's part for an endpoint that has `srv`: keeps its upstreams, and their look-ups and
 * checks, in step with the records. Sessions see a change once the new targets have been looked up,
 * or after a second, so that a change of every target refuses nobody. Use it on its lane only.
 */
#pragma once

#include "upstream/monitor/monitor.h"

struct srv_monitor;

/* All the arguments must outlast it. It is idle at first. Returns NULL when out of memory. */
struct srv_monitor *srv_monitor_create(const struct monitor *owner, struct lane *lane,
                                       struct resolver *resolver,
                                       struct upstream_group *const *groups,
                                       struct registry *registry, struct share *share);

/* Takes NULL. */
void srv_monitor_destroy(struct srv_monitor *monitor);

/*
 * Returns whether records or addresses are still unknown. Then `tried` runs, in a later turn, once
 * all of them have been asked for.
 */
bool srv_monitor_start(struct srv_monitor *monitor, struct task *tried);
