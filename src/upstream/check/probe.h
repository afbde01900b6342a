/* One health check of one address, from the connect to the verdict. Use it on its lane only. */
#pragma once

#include "upstream/upstream.h"

struct probe_request {
    struct coroutine *owner; /* the probe is a branch of it */
    struct lane *lane;
    struct share *share;
    struct upstream *upstream;
    struct group_settings *settings; /* the probe takes a reference */
    union ip ip;                     /* as the upstream has it, whichever port is checked */

    /* Runs at most once, before the branch finishes. The failure's text lasts for the call. */
    void (*report)(const struct probe_request *request, struct failure failure);
};

/* Returns 0, or -ENOMEM or -EMFILE without having begun. */
int probe_begin(const struct probe_request *request);

/* Whether a branch of `owner` is a probe of this address that has yet to report. */
bool probe_is_pending(const struct coroutine *owner, const union ip *ip);
