/*
 * Connects a stream to one of a server's addresses. They are tried in order, the next one when the
 * last has failed or taken 250 ms, and the first to answer wins (RFC 8305).
 */
#pragma once

#include "net/outgoing.h"
#include "net/socket_pool.h"
#include "net/stream.h"
#include "runtime/coroutine.h"

enum {
    CONNECT_ADDRESSES_MAX = 8,
    CONNECT_ATTEMPTS_MAX = 4
};

struct connect_attempt {
    struct watch watch;
    struct connector *connector;
    unsigned index;
};

struct connector {
    /* The owner sets these, and has one descriptor of its share; each further attempt takes one.
     */
    struct lane *lane;
    struct share *share;
    struct outgoing outgoing;
    struct socket_pool *spares; /* or NULL */
    const char *path;           /* for an address that is AF_UNIX */
    bool speaks_first;
    union ip addresses[CONNECT_ADDRESSES_MAX];
    unsigned count;
    struct stream *stream; /* gets the connection, watched by `ready` */
    watch_ready *ready;

    /* The outcome, also when it was cancelled. One that hung or was overtaken has -ETIMEDOUT. */
    const union ip *winner;
    struct failure failures[CONNECT_ADDRESSES_MAX];

    struct branch branch;
    struct timer stagger;
    unsigned next;
    unsigned in_flight;
    struct connect_attempt attempts[CONNECT_ATTEMPTS_MAX];
};

/* Returns false, and begins no branch, when every address has failed at once. */
bool connector_begin(struct connector *connector, struct coroutine *owner);

/* Acts at once on an attempt that has succeeded, which may resume the owner. Takes an idle one too.
 */
void connector_poll(struct connector *connector);
