/*
 * Checks every address of one upstream, over and over. The check belongs to the upstream, so its
 * schedule and its probes in flight outlive a reload. Use it on its lane only.
 */
#pragma once

#include "upstream/upstream.h"

/* What checks draw on. What it points to must outlive them. */
struct check_resources {
    struct lane *lane;
    struct fd_budget *budget;
    struct tls_quota *tls_quota;
};

/* A reference to the upstream's check. A new one is idle. Returns NULL when out of memory. */
struct check *check_acquire(struct upstream *upstream, const struct check_resources *resources);

/* The last reference stops the check. Takes NULL. */
void check_release(struct check *check);

/*
 * Checks by these settings from now on. The first round ever is within `first_ms`, and each later
 * round begins one interval after the round before it began. A round that a shorter interval has
 * made overdue is within `first_ms` too.
 */
void check_configure(struct check *check, struct group_settings *settings, uint64_t first_ms);
