/*
 * Checks every address of one upstream, over and over. The check belongs to the upstream, so its
 * schedule and its probes in flight outlive a reload. Use it on its lane only.
 */
#pragma once

#include "upstream/upstream.h"

/*
 * A reference to the upstream's check, which draws on `share`. A new check is idle. Returns NULL
 * when out of memory.
 */
struct check *check_acquire(struct upstream *upstream, struct lane *lane, struct share *share);

/* The last reference stops the check. Takes NULL. */
void check_release(struct check *check);

/*
 * Checks by these settings from now on. Addresses without a verdict are checked at once, and the
 * round after that comes `first_ms` early. Each later round begins one interval after the round
 * before it began. A round that a shorter interval has made overdue is within `first_ms`.
 */
void check_configure(struct check *check, struct group_settings *settings, uint64_t first_ms);

/* Checks the addresses that have had no verdict, without waiting for a round. Takes NULL. */
void check_new_addresses(struct check *check);
