/*
 * The endpoints of a configuration, served on a set of lanes. It neither knows nor cares which
 * threads run them, and stopping it leaves them running.
 */
#pragma once

#include "config/config.h"
#include "runtime/lane.h"

struct connection;
struct eviction_queue;
struct executor;
struct lane_state;
struct list;
struct listener;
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

enum session_event {
    SESSIONS_THAW,      /* the frozen sessions carry on */
    SESSIONS_HAND_OVER, /* the frozen sessions are another process's now */
    SESSIONS_REVIEW,    /* end those that on_down = "close" no longer allows */
    SESSIONS_DRAIN,     /* a stop has begun */
    SESSIONS_CUT,       /* end some sessions; this is repeated until none is left */
};

/* Sessions are built on the server, which reaches them only through these. Each runs on the lane.
 */
struct session_handlers {
    void (*start_tcp)(struct lane_state *lane_state, const struct connection *connection);
    void (*receive_udp)(struct listener *listener);
    /*
     * Closes the session that can best be spared, or returns false. A flow that has only just
     * begun goes only if the endpoint has at least `large` sessions, and any if that is 0.
     */
    bool (*evict_udp)(struct eviction_queue *queue, long large);
    void (*release_udp)(struct lane_state *lane_state); /* at the very end of a stop */
    void (*notify)(struct lane_state *lane_state, enum session_event event);
};

struct lane_status {
    unsigned sessions;
    uint64_t busy_ns;
};

/* The executor is needed only for TLS, and the services only if their addresses are configured. */
struct server_setup {
    struct lane *const *lanes; /* the first is "lane 0" below */
    unsigned lane_count;
    struct session_handlers sessions;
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

/* For every lane. */
void server_allow_busy_poll(struct server *server, bool allowed);
unsigned server_lane_count(const struct server *server);
struct lane_status server_lane_status(const struct server *server, unsigned index);
struct server_shared *server_shared(struct server *server);

/* The `on_loss` of upstreams that have on_down = "close". */
struct task *server_on_loss(struct server *server);

/* From any thread: lane 0. */
struct lane *server_lane(const struct server *server);

/* From any thread, once a configuration was applied: a reference for the caller to release. */
struct endpoint_table *server_endpoints(struct server *server);

/* The rest is for lane 0. */

/* The endpoints in force, without a reference. Other lanes may ask during a foreach_lane. */
const struct endpoint_table *server_current_endpoints(const struct server *server);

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

/* Ends the checks and the queues. server_drain does so too, except in a predecessor. */
void server_stop_checks(struct server *server);

/* During a drain: ends the sessions that are left. */
void server_cut(struct server *server);

/* What an upgrade needs. */

/* Of struct binding. Other lanes may ask during a foreach_lane. */
struct list *server_bindings(struct server *server);

/* From any lane: the session lane whose turn is `number`, when sessions are dealt out in turn. */
struct lane_state *server_session_lane(const struct server *server, unsigned number);

/* Takes over the reference. */
void server_set_endpoints(struct server *server, struct endpoint_table *table);

/* In the old process: no binding opens or closes until server_resume or server_hand_over. */
void server_hold_bindings(struct server *server);

/* In the new process: server_apply will serve nothing, and runs `prepared` when it could. */
void server_standby(struct server *server, struct task *prepared);

/* Ends either state: serves every listener and frozen session, and then runs `applied`. */
void server_resume(struct server *server, struct task *applied);

/* Gives up the listeners and the frozen sessions, touching no socket. server_drain must follow. */
void server_hand_over(struct server *server);
