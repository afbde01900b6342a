/*
 * The upstreams that a session chooses from, and the settings for reaching them. An endpoint's
 * `forward` is a group, and so is each of its routes. Counted, and for any thread.
 */
#pragma once

#include "upstream/balancer.h"

struct upstream_group;

/* It has no members yet. Returns NULL when out of memory. */
struct upstream_group *group_create(struct group_settings *settings);
struct upstream_group *group_hold(struct upstream_group *group);

/* Takes NULL. */
void group_release(struct upstream_group *group);

struct group_settings *group_settings(const struct upstream_group *group);
size_t group_member_count(const struct upstream_group *group);

/* Visits the upstreams of the moment, with the group's lock held. */
void group_each(struct upstream_group *group,
                void (*visit)(const struct upstream *upstream, void *context), void *context);

/*
 * Replaces the members with 1 to BOUND_UPSTREAMS others, also while sessions choose. A member that
 * stays keeps its turn, and a session keeps an upstream that goes. Returns 0, or -ENOMEM with no
 * change.
 */
int group_set_members(struct upstream_group *group, const struct member *members, size_t count);

/* The next upstream to try, or NULL. The caller ends its use with upstream_leave. */
struct upstream *group_choose(struct upstream_group *group, const struct balance_request *request,
                              struct tried *tried);

/* The same for the member with this address as written, whatever its state. NULL if full or none.
 */
struct upstream *group_enter_member(struct upstream_group *group, const char *address);

/* Whether a choice now would give an upstream that is thought to work. */
bool group_has_available(struct upstream_group *group, uint64_t now_ms);

/* Whether a new session would have to wait for a first check. */
bool group_awaits_verdict(struct upstream_group *group, uint64_t now_ms);

/* The group's part of its endpoint's queue, which alone changes this. */
struct group_waiters {
    atomic_uint count;
    unsigned blocked_in; /* the last pass over the queue that found no upstream for them */
};

struct group_waiters *group_waiters(struct upstream_group *group);
