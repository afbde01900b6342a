/*
 * One task that visits every lane in turn, and then comes back to lane 0.
 * As only one visit runs at a time, visits may write to what the owner carries without a lock.
 */
#pragma once

#include "runtime/lane.h"

struct server;
struct lane_state;

struct foreach_lane {
    /* Returns false to be called again, for the same lane, in a later turn. */
    bool (*visit)(struct foreach_lane *foreach, struct lane_state *lane_state);
    void (*finish)(struct foreach_lane *foreach); /* may free it or start it again */
    bool under_way;                               /* for lane 0 */
    struct server *server;
    unsigned index;
    struct task task;
};

/* On lane 0, with `visit` and `finish` set, while it is not under way. */
void foreach_lane_start(struct foreach_lane *foreach, struct server *server);
