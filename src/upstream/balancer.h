/* The balancing methods: which member of a group gets a session. */
#pragma once

#include "config/reader/schema.h"
#include "upstream/upstream.h"

/* An upstream's place in a group. */
struct member {
    struct upstream *upstream;
    unsigned weight;
    unsigned max_sessions; /* 0 for no cap */
    bool backup;
    bool has_moved; /* in a registry: it was removed as its address got another scope */
    unsigned route; /* in a registry: the first that names it */
    long credit;    /* for round-robin */
};

/* The members of its group that a session has had. Starts zeroed. */
struct tried {
    unsigned generation;
    bool
        may_wait; /* after a choice that gave nothing: one that is worth waiting for is not ready */
    uint64_t bits[BOUND_UPSTREAMS / 64];
};

/* Enters and returns the best that is not yet tried, and marks it, or NULL. One thread at a time.
 */
struct upstream *balancer_choose(struct member *members, size_t count,
                                 const struct balance_request *request, struct tried *tried);

/* Whether a new session would have to wait for a first check. */
bool balancer_awaits_verdict(struct member *members, size_t count,
                             const struct balance_request *request);
