/*
 * One task that visits every shard in turn, each on its own lane, and then comes back to lane 0.
 * As only one visit runs at a time, visits may write to what the tour carries without a lock.
 */
#pragma once

#include "runtime/lane.h"

struct server;
struct lane_state;

struct foreach_lane {
    /* Returns false to be called again, for the same shard, in a later turn. */
    bool (*visit)(struct foreach_lane *foreach, struct lane_state *lane_state);
    void (*finish)(struct foreach_lane *foreach); /* may free the tour or start it again */
    bool under_way;                               /* for lane 0 */
    struct server *server;
    unsigned index;
    struct task task;
};

/* On lane 0, with `visit` and `finish` set, and the tour not under way. */
void foreach_lane_start(struct foreach_lane *foreach, struct server *server);
