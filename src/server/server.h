/*
 * The endpoints of a configuration, served on a set of lanes. It neither knows nor cares which
 * threads run them, and stopping it leaves them running.
 */
#pragma once

#include "config/config.h"
#include "runtime/lane.h"

struct executor;
struct endpoint_table;
struct server;

/* A sentence for the operator. */
struct error_text {
    char text[1024];
};

/* Takes the clients of the `control` or `metrics` address, until the very end of a stop. */
struct service {
    /* Takes over the socket. For control it runs on lane 0, and for metrics on any lane. */
    void (*accept)(struct service *service, int fd, const union ip *client);
};

/* The executor is needed only for TLS, and the services only if their addresses are configured. */
struct server_setup {
    struct lane *const *lanes; /* the first is "lane 0" below */
    unsigned lane_count;
    struct executor *executor;
    struct service *control;
    struct service *metrics;
};

/* From any thread. Returns 0 or -ENOMEM. */
int server_create(const struct server_setup *setup, struct server **server);

/* From any thread, once `stopped` has begun to run, or if it was never used. Takes NULL. */
void server_destroy(struct server *server);

/* From any thread. */
unsigned server_session_count(const struct server *server);

/* From any thread, once a configuration was applied: a reference for the caller to release. */
struct endpoint_table *server_endpoints(struct server *server);

/* The rest is for lane 0. */

/* Before the first configuration: takes over a bound socket, or returns a negative errno. */
int server_inherit(struct server *server, int fd, const char *name);

/*
 * Serves `config` from now on, or changes nothing and returns a negative errno with the cause in
 * `error_text`. Open sessions keep their settings. When every lane has the change and the sockets
 * that it frees are closed, `applied` runs; until then, and during a drain, do not call it again.
 */
int server_apply(struct server *server, const struct config *config, struct task *applied,
                 struct error_text *error_text);

/*
 * Closes the listeners and lets sessions finish. After the last one, when nothing of the server
 * is left on any lane, `stopped` is posted to lane 0. Call it once.
 */
void server_drain(struct server *server, struct task *stopped);

/* During a drain: ends the sessions that are left. */
void server_cut(struct server *server);
