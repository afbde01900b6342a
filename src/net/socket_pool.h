/*
 * Outgoing sockets between two uses. They stay open and watched, which saves a short session many
 * of its system calls. One pool serves one lane and one type of socket.
 */
#pragma once

#include "base/ip.h"
#include "net/quota.h"
#include "runtime/timer.h"
#include "runtime/watch.h"

enum {
    SOCKET_POOL_MAX = 256
};

/* What must stay the same from one use to the next. */
struct socket_kind {
    union ip address; /* the source of a UDP socket, or the destination of a TCP socket */
    bool reports_tos;
};

struct spare_socket {
    struct watch watch;
    struct socket_kind kind;
};

/* The owner sets `lane`, `share` and `type`, and zeroes the rest. */
struct socket_pool {
    struct lane *lane;
    struct share *share;
    int type; /* SOCK_DGRAM or SOCK_STREAM */
    unsigned count;
    unsigned unused; /* so many have not been needed since the last trim */
    struct timer trim;
    struct spare_socket spare[SOCKET_POOL_MAX];
};

/* Moves a socket of that kind to `watch`, with its events. Returns false if there is none. */
bool socket_pool_lend(struct socket_pool *pool, const struct socket_kind *kind, struct watch *watch,
                      watch_ready *ready);

/* Takes over a watched socket that is no longer connected, or leaves it to the caller to close. */
void socket_pool_offer(struct socket_pool *pool, const struct socket_kind *kind,
                       struct watch *watch);

/* Closes the sockets if descriptors have become short. */
void socket_pool_give_way(struct socket_pool *pool);

/* Closes the sockets now; they also go by themselves after a second without use. */
void socket_pool_clear(struct socket_pool *pool);
