/*
 * UDP sockets between two exchanges. They have no port and no interface, but stay open and watched,
 * which saves an exchange most of its system calls. One pool serves one lane.
 */
#pragma once

#include "base/ip.h"
#include "net/quota.h"
#include "runtime/timer.h"
#include "runtime/watch.h"

enum {
    SOCKET_POOL_MAX = 256
};

/* What cannot change in a socket. */
struct socket_kind {
    union ip source;
    bool reports_tos;
};

struct spare_socket {
    struct watch watch;
    struct socket_kind kind;
};

/* The owner sets `lane` and `share`, and zeroes the rest. */
struct socket_pool {
    struct lane *lane;
    struct share *share;
    unsigned count;
    unsigned unused; /* so many have not been needed since the last trim */
    struct timer trim;
    struct spare_socket spare[SOCKET_POOL_MAX];
};

/* Moves a socket of that kind to `watch`, watched for input. Returns false if there is none. */
bool socket_pool_lend(struct socket_pool *pool, const struct socket_kind *kind, struct watch *watch,
                      watch_ready *ready);

/* Takes over a connected socket, or leaves it to the caller to close. */
void socket_pool_offer(struct socket_pool *pool, const struct socket_kind *kind,
                       struct watch *watch);

/* Closes the sockets now; they also go by themselves after a second without use. */
void socket_pool_clear(struct socket_pool *pool);
