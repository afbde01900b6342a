/*
 * Moves a server to another process. Both sides freeze the sessions that move, and touch none of
 * their sockets, until one side resumes and the other lets go. For lane 0.
 */
#pragma once

#include "server/internal.h"
#include "upgrade/wire.h"

/* The kinds of record in a parcel. They never change their numbers, and 6 to 8 are the daemon's. */
enum record_kind {
    RECORD_BINDING = 1,
    RECORD_LISTENER = 2,
    RECORD_ENDPOINT = 3,
    RECORD_TCP = 4,
    RECORD_UDP = 5,
};

/* An endpoint of the process before, for its sessions to belong to. */
struct restored_endpoint {
    struct endpoint *by_echo[2]; /* counted; the one that does not forward is second */
};

/* The owner sets `server`, and zeroes the rest. */
struct handover {
    struct server *server;
    struct wire_message message;
    unsigned moved; /* sessions */
    int error;      /* 0 or a negative errno */

    struct foreach_lane foreach;
    struct task *done;
    struct listener **listeners; /* in the order of their bindings' records */
    size_t listener_count;
    struct restored_endpoint *endpoints;
    size_t endpoint_count;
};

void handover_clear(struct handover *handover);

/* In the process that gives: packs the bindings, which from now on stay as they are. */
void handover_offer(struct handover *handover);

/* Stops taking clients, freezes what can move and packs it. Then runs `done`. */
void handover_pause(struct handover *handover, struct task *done);

/* Lets go of all that was packed, without a trace on any socket. server_drain must follow. */
void handover_release(struct server *server);

/*
 * In the process that takes, before server_apply: unpacks the bindings. The configuration will then
 * not be served; `prepared` runs when it could be.
 */
void handover_accept(struct handover *handover, struct task *prepared);

/* Unpacks the endpoints' state and the sessions, frozen. Then runs `done`. */
void handover_restore(struct handover *handover, struct task *done);

/* In either: serves all that is frozen, and runs `applied` as server_apply does. */
void handover_resume(struct server *server, struct task *applied);
