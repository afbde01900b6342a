/* The checks and look-ups of one configuration. Use it on its lane only. */
#pragma once

#include "upstream/check.h"
#include "upstream/registry.h"

struct monitor;

/* Returns NULL when out of memory. */
struct monitor *monitor_create(struct lane *lane);

/* Stops the look-ups, and the checks that no other monitor has. Takes NULL. */
void monitor_destroy(struct monitor *monitor);

/* The settings, the registry and the share must outlive the monitor. Returns NULL, or a static
 * cause. */
const char *monitor_add(struct monitor *monitor, const struct config *config,
                        struct group_settings *settings, const struct registry *registry,
                        struct share *share);

/*
 * Runs `prepared`, perhaps at once, when every name that has no address yet has been asked for, or
 * after a second.
 */
void monitor_start(struct monitor *monitor, struct task *prepared);
