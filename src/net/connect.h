/*
 * Connects a stream to one of a server's addresses. They are tried in order, the next one when the
 * last has failed or taken 250 ms, and the first to answer wins (RFC 8305).
 */
#pragma once

#include "base/ip.h"
#include "net/stream.h"
#include "runtime/coroutine.h"

enum {
    DIAL_ADDRESSES_MOST = 8,
    DIAL_RACERS_MOST = 4
};

struct dial_racer {
    struct watch watch;
    struct dial *dial;
    unsigned index;
};

struct dial {
    /* The owner sets these, and has one descriptor in the budget; each further racer takes one. */
    struct lane *lane;
    struct budget *budget;
    const union ip *source;
    const char *path; /* for an address that is AF_UNIX */
    bool speaks_first;
    union ip addresses[DIAL_ADDRESSES_MOST];
    unsigned count;
    struct stream *stream; /* gets the connection, watched by `ready` */
    watch_ready *ready;

    /* The outcome, also when it was cancelled. One that hung or was overtaken has -ETIMEDOUT. */
    const union ip *winner;
    int errors[DIAL_ADDRESSES_MOST];

    struct branch branch;
    struct timer stagger;
    unsigned next;
    unsigned racing;
    struct dial_racer racers[DIAL_RACERS_MOST];
};

/* Returns false, and begins no branch, when every address has failed at once. */
bool dial_begin(struct dial *dial, struct coroutine *owner);
