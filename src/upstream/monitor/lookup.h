/*
 * Keeps the addresses of one upstream in step with its name. The look-up belongs to the upstream,
 * so an open query outlives a reload. Use it on its lane only.
 */
#pragma once

#include "upstream/upstream.h"

/*
 * A reference to the upstream's look-up, which draws on `share`. A new look-up is idle. The
 * resolver must outlast it. Returns NULL when out of memory.
 */
struct lookup *lookup_acquire(struct upstream *upstream, struct lane *lane,
                              struct resolver *resolver, struct share *share);

/* The last reference stops the look-up. Takes NULL. */
void lookup_release(struct lookup *lookup);

/*
 * Asks in the next turn, unless a query for this family is open. Returns whether the upstream has
 * no address; then `tried` runs at the next answer or failure. An earlier `tried` is forgotten.
 */
bool lookup_start(struct lookup *lookup, int family, struct task *tried);
