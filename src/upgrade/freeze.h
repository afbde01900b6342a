/*
 * Moves a server to another process. Both sides freeze the sessions that move, and touch none of
 * their sockets, until one side calls server_resume and the other server_hand_over. For lane 0.
 */
#pragma once

#include "server/foreach.h"
#include "server/server.h"
#include "server/stats/stats.h"
#include "upgrade/draining.h"
#include "upgrade/wire.h"

/* An endpoint of the process before, for its sessions to belong to. */
struct restored_endpoint {
    struct endpoint *endpoint; /* counted */
    struct endpoint_core
        *opposite; /* counted; for sessions that echo if it forwards, or the reverse */
};

/* The owner sets the first three fields, and zeroes the rest. */
struct handover {
    struct server *server;
    struct predecessors *predecessors;
    struct daemon_stats *stats;

    struct wire_message message;
    unsigned format; /* of the state that is read */
    unsigned moved;  /* sessions */
    int error;       /* 0 or a negative errno */

    struct foreach_lane foreach;
    struct task *done;
    struct listener **listeners; /* in the order of their bindings' records */
    size_t listener_count;
    struct restored_endpoint *endpoints;
    size_t endpoint_count;
    bool *goes_on; /* by the position of an endpoint's name: whether the new process has it */
};

void handover_clear(struct handover *handover);

/* In the process that gives: packs the bindings, which from now on stay as they are. */
void handover_offer(struct handover *handover);

/* With PREPARED as its message: stops taking clients, packs what can move, and runs `done`. */
void handover_pause(struct handover *handover, struct task *done);

/*
 * In the process that takes, before server_apply: unpacks the bindings. The configuration will then
 * not be served; `prepared` runs when it could be.
 */
void handover_accept(struct handover *handover, struct task *prepared);

/* Unpacks the endpoints' state and the sessions, frozen. Then runs `done`. */
void handover_restore(struct handover *handover, struct task *done);
