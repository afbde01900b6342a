/* What TCP and UDP sessions have in common: bookkeeping, their upstream, and the one way to end. */
#pragma once

#include "net/outgoing.h"
#include "server/admission.h"
#include "server/server.h"

struct session;

struct session_kind {
    enum protocol protocol;
    bool is_being_set_up;
    /* Closes the sockets, calls session_finish and frees the session. */
    void (*close)(struct session *session, enum close_reason reason);
    /* A word for the operator. */
    const char *(*state)(const struct session *session);
    /* Optional. */
    const char *(*server_name)(const struct session *session);
    /* Optional: counts what has passed outside the process, before the session is looked at. */
    void (*collect)(struct session *session);
    /* Optional: the lane has begun to drain. */
    void (*drain)(struct session *session);
    /* Optional: a wait for bandwidth is over. It may close the session. */
    void (*resume)(struct session *session);
    /* Optional, before `freeze`: acts on what has just happened. It may close the session. */
    void (*catch_up)(struct session *session);
    /* Stops all activity and sets `frozen`, or returns false if it cannot be moved. */
    bool (*freeze)(struct session *session);
    void (*thaw)(struct session *session); /* may close it */
};

/* Belongs to its lane. */
struct session {
    const struct session_kind *kind;
    struct lane_state *lane_state;
    struct admission admission;
    struct upstream *chosen;   /* entered, or NULL */
    struct route_stats *route; /* entered; NULL without `routes`, and until it is chosen */
    struct counters *counters;
    struct throttle *throttle; /* NULL until it has moved data under a bandwidth cap */
    uint64_t active_ms; /* traffic only stamps this; the timer works out the rest when it fires */
    uint64_t bytes[2];
    uint64_t started_ms;
    uint64_t id : 63;
    uint64_t frozen : 1; /* another process may have its sockets; closing it leaves no trace */
    struct list link;
    struct timer timer;
    union ip client;
    union ip upstream;
};

/* `session` is zeroed. Takes over the admission. With an `id` of 0 it is new, and is counted. */
void session_begin(struct session *session, const struct session_kind *kind,
                   struct lane_state *lane_state, const struct admission *admission,
                   const union ip *client, uint64_t id);

/* Counts it as a session of that route of the endpoint. */
void session_set_route(struct session *session, const struct endpoint *endpoint, size_t route);

struct balance_request session_balance_request(const struct session *session,
                                               const struct upstream_group *group,
                                               uint16_t port_offset);

/* Moves on to the next upstream of the group. Returns false when none can be had now. */
bool session_choose(struct session *session, struct upstream_group *group,
                    const struct balance_request *request, struct tried *tried);

/* Gives back all that admission reserved. The caller then frees the session. */
void session_finish(struct session *session, enum close_reason reason);

/* Warns if `outgoing` has a client whose address the session's upstream does not get to see. */
void session_log_own_source(const struct session *session, const struct outgoing *outgoing);

/* The line of the session log. */
void session_log_ended(const struct session *session, enum close_reason reason);

struct census_sample session_sample(const struct session *session);

/* For struct session_handlers. */
void session_notify_all(struct lane_state *lane_state, enum session_event event);

/* Whether the upstream is the very address that the client asked for, which is then logged. */
bool session_would_loop(const struct session *session, const union ip *upstream,
                        const union ip *asked);

/* Logs, within the rate limit, why the upstream cannot be reached. */
void session_log_unreachable(const struct session *session, struct failure failure);

/* The path of its upstream, or NULL unless that is a unix socket. */
const char *session_upstream_path(const struct session *session);

/* The name that the client has asked for, or NULL. It is the client's own text. */
const char *session_server_name(const struct session *session);

static inline struct lane *session_lane(const struct session *session)
{
    return session->lane_state->lane;
}

static inline const struct endpoint_core *session_endpoint(const struct session *session)
{
    return session->admission.core;
}

/* Notes bytes that came from `side` and were passed on. */
static inline void session_count(struct session *session, enum side side, size_t bytes)
{
    session->active_ms = lane_now_ms(session_lane(session));
    session->bytes[side] += bytes;
    counter_add(&session->counters->bytes[side], bytes);
}

static inline void session_close(struct session *session, enum close_reason reason)
{
    session->kind->close(session, reason);
}
