/* Keeps the addresses of one upstream in step with its name. Use it on its lane only. */
#pragma once

#include "runtime/timer.h"
#include "upstream/upstream.h"

/* The owner sets the first five fields, and zeroes the rest. */
struct lookup {
    struct lane *lane;
    struct resolver *resolver;
    struct upstream *upstream;
    int family;
    void (*tried)(struct lookup *lookup); /* optional: called once, after the first attempt */

    struct query query;
    struct timer timer;
    unsigned failures; /* in a row */
    unsigned ttl_s;
    int missing_family; /* a family that the last answer lacked, to be asked for alone */
};

void lookup_start(struct lookup *lookup);

/* Destroy the resolver along with it, since a query may be open. */
void lookup_stop(struct lookup *lookup);
