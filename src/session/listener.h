/*
 * One bound socket. Lane 0 opens and closes it; in between, the lane of its shard serves it.
 * Lane 0 says what it wants in `wanted`, and the shard adopts that when the `apply` tour visits.
 */
#pragma once

#include "net/socket.h"
#include "runtime/watch.h"
#include "session/session.h"

/* Where a listener's new sessions go. */
struct destination {
    struct endpoint *endpoint; /* counted; NULL for nowhere */
    uint16_t port_offset;      /* the listener's place in its port range */
};

struct listener {
    /* Constant once bound. */
    struct shard *shard;
    enum protocol protocol;
    union ip address; /* AF_UNIX for a file */
    struct socket_file file;

    /* Written by lane 0 outside the `apply` tour. */
    struct list link;
    struct destination wanted;

    /* For the shard's lane. */
    struct watch watch;
    struct timer pause;
    struct destination serving;
    size_t udp_sessions; /* they answer through this socket, and so keep it open */
    atomic_bool retired; /* not wanted, and the shard is done with it */
};

/* On lane 0. `path` is for AF_UNIX. Returns 0 or a negative errno. */
int listener_open(struct shard *shard, enum protocol protocol, const union ip *address,
                  const char *path, bool reuseport, struct listener **listener);

/* On lane 0, when the listener is retired or was never applied. */
void listener_close(struct listener *listener);

/* On lane 0. Takes a reference to the endpoint, which may be NULL. */
void listener_want(struct listener *listener, struct endpoint *endpoint, uint16_t port_offset);

/* On the shard's lane, during the `apply` tour. */
void listener_apply(struct listener *listener);

/* On the shard's lane: a UDP session no longer needs the socket. */
void listener_drop_udp_session(struct listener *listener);
