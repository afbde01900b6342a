/* The upstreams of one endpoint, and the choice among them. For any thread. */
#pragma once

#include "config/schema.h"
#include "upstream/order.h"

/* An upstream's place in a route. Routes that name the same address share one upstream. */
struct member {
    struct upstream *upstream;
    const struct upstream_config *config;
    bool is_first; /* of the seats of its upstream */
    long credit;   /* for round-robin */
};

struct route {
    struct member *members;
    size_t count;
};

struct balancer {
    pthread_mutex_t lock; /* for the credits, and so that two choices see one another */
    struct route *routes; /* as in the configuration */
    struct member **by_address;
    size_t member_count;
    struct member members[];
};

/* The seats of its route that a session has had. Starts zeroed. */
struct tried {
    uint64_t bits[BOUND_UPSTREAMS / 64];
};

/* Takes upstreams over from `previous`, which may be NULL. Returns NULL when out of memory. */
struct balancer *balancer_create(struct endpoint_config *config, const struct balancer *previous);

/* Takes NULL. */
void balancer_destroy(struct balancer *balancer);

/* By its address as written. Takes a NULL balancer. */
struct upstream *balancer_find(const struct balancer *balancer, const char *address);

/* The next upstream to try, with the session counted in its `sessions`, or NULL. */
struct upstream *balancer_choose(struct balancer *balancer, size_t route,
                                 const struct balance_request *request, struct tried *tried);

/* Whether a choice now would give an upstream that is thought to work. */
bool balancer_has_available(const struct balancer *balancer, size_t route,
                            const struct balance_request *request);
