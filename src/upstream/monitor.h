/* The checks and look-ups of one configuration. Use it on its lane only. */
#pragma once

#include "net/tls/handshake.h"
#include "upstream/balancer.h"

struct monitor;

/* Returns NULL when out of memory. */
struct monitor *monitor_create(struct lane *lane, struct fd_budget *budget,
                               struct tls_quota *tls_quota);

/* Stops everything. Takes NULL. */
void monitor_destroy(struct monitor *monitor);

/* The balancer and the endpoint must outlive the monitor. Returns NULL, or a static cause. */
const char *monitor_add(struct monitor *monitor, const struct config *config,
                        struct endpoint_config *endpoint, const struct balancer *balancer);

/*
 * Runs `prepared`, perhaps at once, when every name that has no address yet has been asked for, or
 * after a second.
 */
void monitor_start(struct monitor *monitor, struct task *prepared);
