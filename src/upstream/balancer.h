/* The balancing methods: which member of a group gets a session. */
#pragma once

#include "config/schema.h"
#include "upstream/upstream.h"

/* An upstream's place in a group. */
struct member {
    struct upstream *upstream;
    unsigned weight;
    bool backup;
    long credit; /* for round-robin */
};

/* The members of its group that a session has had. Starts zeroed. */
struct tried {
    unsigned generation;
    uint64_t bits[BOUND_UPSTREAMS / 64];
};

/* Returns the best that is not yet tried, and marks it, or NULL. One thread at a time. */
struct upstream *balancer_choose(struct member *members, size_t count,
                                 const struct balance_request *request, struct tried *tried);
