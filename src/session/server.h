/*
 * The endpoints of a configuration, served on a set of lanes. It neither knows nor cares which
 * threads run them, and stopping it leaves them running.
 */
#pragma once

#include "config/config.h"
#include "runtime/lane.h"

struct server;

/* A sentence for the operator. */
struct problem {
    char text[1024];
};

/* From any thread. The first lane is "lane 0" below. Returns 0 or -ENOMEM. */
int server_create(struct lane *const *lanes, unsigned lane_count, struct server **server);

/* From any thread, once `stopped` has begun to run, or if it was never started. Takes NULL. */
void server_destroy(struct server *server);

/* The rest is for lane 0. */

/* Binds every listener, or none: returns 0, or a negative errno with the cause in `problem`. */
int server_start(struct server *server, const struct config *config, struct problem *problem);

/*
 * Closes the listeners and lets sessions finish. After the last one, when nothing of the server
 * is left on any lane, `stopped` is posted to lane 0. Call it once.
 */
void server_drain(struct server *server, struct task *stopped);

/* During a drain: ends the sessions that are left. */
void server_cut(struct server *server);

/* From any thread. */
unsigned server_session_count(const struct server *server);
