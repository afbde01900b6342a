/* The server itself, for the files of this folder. */
#pragma once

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
    struct server_shared shared;
    struct session_handlers sessions;
    pthread_mutex_t endpoints_lock;
    struct endpoint_table *endpoints;
    atomic_uint holds; /* see listener_begin_hold */
    atomic_bool advance_posted;
    struct task advance;

    /* For lane 0. Other lanes may read the bindings and the stage during a foreach_lane. */
    struct service *control;
    struct service *metrics;
    struct list bindings;
    unsigned listener_count;
    unsigned next_udp_lane;
    uint16_t wildcard_lanes[2][UINT16_MAX + 1]; /* of inherited UDP, by family and port, plus one */
    bool told_of_small_buffers;
    struct monitor *monitor;
    bool held; /* the bindings stay as they are: names are awaited, or a handover is under way */
    struct task *instead_of_serving; /* set by server_standby */
    bool handed_over;
    bool has_frozen; /* the `apply` pass must resume the frozen sessions, or close them */
    struct task prepared;
    struct foreach_lane apply;
    struct task *applied;

    struct task on_loss;
    bool review_wanted;
    struct foreach_lane review;
    enum server_stage stage;
    struct task *stopped;

    bool cut_wanted;
    struct foreach_lane cut;
    struct foreach_lane close;

    struct lane_state *lane_states[];
};

static inline unsigned server_session_lanes(const struct server *server)
{
    return server->lane_count - server->first_session_lane;
}

/* From any lane: lane 0 should look whether listeners can be closed, or a stop can end. */
void server_request_advance(struct server *server);
