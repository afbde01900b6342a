/*
 * What all endpoints draw on, counted before it is used, and shared out by one rule: a holder may
 * take more only while it holds less than 15 times what is free. In the last 32nd of a resource it
 * must hold less than what is free. So no holder can take all, and holders that keep asking end up
 * with equal parts. For any thread.
 */
#pragma once

#include "base/fair_queue.h"

#include <stdatomic.h>
#include <stdint.h>

enum resource {
    RESOURCE_DESCRIPTORS,
    RESOURCE_UDP_PORTS,
    RESOURCE_CLIENT_HANDSHAKES,
    RESOURCE_UPSTREAM_HANDSHAKES,
    RESOURCE_LOOKUPS,
    RESOURCE_REQUEST_BYTES,
    RESOURCE_COUNT
};

enum {
    QUOTA_HANDSHAKES = 2048, /* with clients, and as many again with upstreams */
    QUOTA_LOOKUPS = 4096,
    QUOTA_REQUEST_BYTES = 64 << 20, /* of the datagrams that exchanges keep for another try */
    QUOTA_RESERVE = 4,              /* beyond each capacity, for share_take_reserved */
};

struct executor;
struct share;

struct quota {
    atomic_long capacity;
    atomic_long used;
};

struct quotas {
    struct quota of[RESOURCE_COUNT];
    _Atomic(const struct share *) sole; /* of the only endpoint, which the rule does not bind */
    struct executor *executor;          /* for handshakes */
};

/* What one holder has of each resource, and its turn where work has to wait. Counted. */
struct share {
    atomic_uint references;
    struct quotas *quotas;
    atomic_long held[RESOURCE_COUNT];
    struct fair_owner jobs;    /* the executor's */
    struct fair_owner queries; /* the resolver's */
};

static inline long quota_left(const struct quotas *quotas, enum resource resource)
{
    return quotas->of[resource].capacity - quotas->of[resource].used;
}

/* For what belongs to no holder and is needed whatever is left. A negative count gives it back. */
static inline void quota_charge(struct quotas *quotas, enum resource resource, long count)
{
    quotas->of[resource].used += count;
}

/* Returns NULL when out of memory. */
struct share *share_create(struct quotas *quotas);
struct share *share_hold(struct share *share);
void share_release(struct share *share); /* takes NULL */

/* The rule by itself, for what is counted elsewhere. */
bool share_is_fair(const struct share *share, int64_t held, int64_t left, int64_t capacity);

/* Takes all or nothing. */
bool share_take(struct share *share, enum resource resource, long count);

/* Takes one. A holder that has next to nothing may have it from the reserve. */
bool share_take_reserved(struct share *share, enum resource resource);

/* A negative count takes, whatever is left. */
void share_give(struct share *share, enum resource resource, long count);
