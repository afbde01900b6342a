/* What the lanes of a server share, and what lane 0 keeps of it. */
#pragma once

#include "net/tls/handshake.h"
#include "server/foreach.h"
#include "server/lane_state.h"
#include "server/server.h"

enum server_stage {
    SERVER_SERVING,
    SERVER_DRAINING, /* the endpoints take no more clients */
    SERVER_DRAINED,  /* nor do the services */
    SERVER_CLOSING,
};

struct server {
    /* For any lane. */
    unsigned lane_count;
    unsigned first_session_lane; /* 1, unless lane 0 is the only one */
    struct fd_budget budget;
    struct tls_quota tls_quota;
    atomic_uint_fast64_t last_session_id;
    atomic_bool log_sessions;
    atomic_uint udp_ports[UINT16_MAX + 1]; /* how many of our sockets listen on each */
    pthread_mutex_t endpoints_lock;
    struct endpoint_table *endpoints;
    atomic_bool advance_posted;
    struct task advance;

    /* For lane 0. Other lanes may read the bindings and the stage when a tour visits them. */
    struct service *control;
    struct service *metrics;
    struct list bindings;
    unsigned listener_count;
    unsigned next_udp_lane;
    struct monitor *monitor;
    bool held; /* the bindings stay as they are: names are awaited, or a handover is under way */
    struct task *on_prepared_frozen; /* runs once prepared, in a process that is taking over */
    bool handed_over;
    struct task prepared;
    struct foreach_lane apply;
    struct task *applied;

    enum server_stage stage;
    struct task *stopped;
    uint64_t drain_started_ms;
    bool cut_wanted;
    struct foreach_lane cut;
    struct foreach_lane close;

    struct lane_state *lane_states[];
};

static inline struct lane *server_lane(const struct server *server)
{
    return server->lane_states[0]->lane;
}

static inline unsigned server_session_lanes(const struct server *server)
{
    return server->lane_count - server->first_session_lane;
}

/* From any lane: lane 0 should look whether listeners can be closed, or a stop can end. */
void server_request_advance(struct server *server);

/* On lane 0. Takes over the reference. */
void server_set_endpoints(struct server *server, struct endpoint_table *table);
