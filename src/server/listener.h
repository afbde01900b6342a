/*
 * One socket of a binding, served by its lane. A standby is a second listener on the same socket,
 * which accepts only while the first does not keep up.
 */
#pragma once

#include "runtime/watch.h"
#include "server/admission.h"
#include "server/server.h"

struct binding;

/* Where new clients go: to an endpoint, to a service, or nowhere. */
struct listener_target {
    struct endpoint *endpoint;
    struct service *service;
    uint16_t port_offset; /* the place in the endpoint's port range */
};

/* What closing an accepted connection does, unless it is told otherwise. */
enum listener_close {
    LISTENER_CLOSE_UNKNOWN,
    LISTENER_CLOSE_CLEAN,
    LISTENER_CLOSE_RESETS
};

struct listener {
    struct binding *binding;
    struct lane_state *lane_state;
    unsigned number; /* in a handover */

    /* How often it has accepted, and emptied the backlog. A standby copies the first's counts. */
    atomic_uint turns;
    atomic_uint times_emptied;

    atomic_bool is_behind;       /* its last turn left clients in the backlog */
    atomic_bool backlog_untuned; /* it may hold connections from before its options were set */

    /* For its lane. */
    struct watch watch;
    struct timer pause;
    struct listener_target serving;
    enum listener_close close;
    bool was_applied;      /* false in a new process until the upgrade has happened */
    bool keeps_clients;    /* it hands none to another lane */
    bool proxied;          /* its datagrams have PROXY headers, also after its endpoint has gone */
    uint32_t overflows;    /* the kernel's count, as last seen */
    struct udp_hold *hold; /* of datagrams that wait for a first check, or NULL */
    size_t udp_sessions;   /* they answer through this socket, and so keep it open */
    size_t quic_flows;     /* among those */
    atomic_bool retired;   /* not wanted, and the lane is done with it */
};

/* Takes a reference to the new endpoint, and gives back the old one's. */
void listener_target_set(struct listener_target *target, struct listener_target value);

/* On its lane, during the `apply` pass: adopts what the binding wants. */
void listener_apply(struct listener *listener);

/* On its lane: leaves the socket alone until the next listener_apply. */
void listener_pause(struct listener *listener);

/*
 * On a lane that was handed a connection: starts its session. If the connection's listener is
 * behind, the lane then accepts more clients from that socket for itself.
 */
void listener_receive(struct lane_state *here, const struct connection *connection);

/* On its lane: a UDP session no longer needs the socket. */
void listener_drop_udp_session(struct listener *listener);

/* On its lane: datagrams that wait for a session keep the socket open, and a stop waiting. */
void listener_begin_hold(struct listener *listener);
void listener_end_hold(struct listener *listener);
