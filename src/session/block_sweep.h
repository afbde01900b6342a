/* Ends the sessions of a source that has been blocked, a few in each turn. */
#pragma once

#include "base/cidr_block.h"
#include "session/foreach.h"

struct block_sweep {
    struct cidr_block source;
    void (*finish)(struct block_sweep *sweep); /* on lane 0; may free the sweep */
    unsigned ended;
    struct foreach_session iterator;
};

/* On lane 0, with the first two fields set and the rest zeroed. */
void block_sweep_start(struct block_sweep *sweep, struct server *server);
