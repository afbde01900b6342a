/*
 * A daemon with no thread, which starts as a successor does: from a state. Its connects are
 * refused, and its look-ups get no answer. Sending a datagram, starting a process or a reload is a
 * failure.
 */
#pragma once

#include "daemon/internal.h"

enum {
    FIXTURE_LANES = 3,
    FIXTURE_LISTENERS = 6,
    FIXTURE_PAIRS = 10,
};

/* The upstreams of the endpoint "relay". They are only names, since nothing connects. */
#define FIXTURE_UPSTREAM "127.64.0.0:7001"
#define FIXTURE_BACKUP "127.64.0.0:7002"
#define FIXTURE_SRV "_db._tcp.test"
#define FIXTURE_ROUTE "h3"

struct fixture {
    struct daemon daemon;
    struct task prepared;
    bool is_prepared;
    bool stopped;
    int peers[FIXTURE_PAIRS]; /* the other ends of the state's descriptors */
    size_t peer_count;
    struct queue given; /* of int: its descriptors, negated if it has not taken them */
    bool loaded;
};

void fixture_prepare(void);

/*
 * `bytes` stand for both LISTENERS and STATE, since each reader skips the other's records. The
 * descriptors of the first are TCP and UDP for "echo", the same for "relay", a UDP socket that no
 * endpoint wants, and a TCP socket that does not listen. Those of the second are socket pairs.
 * Returns whether the state was taken, and is now served. Close the fixture either way.
 */
bool fixture_open(struct fixture *fixture, const void *bytes, size_t size);

/* Opens `next` as an upgrade of `fixture` would. Close `next` first. */
bool fixture_upgrade(struct fixture *fixture, struct fixture *next);

void fixture_close(struct fixture *fixture);

/* Runs `function` on lane 0, and then every lane until no task is left. */
void fixture_call(struct fixture *fixture, void (*function)(struct fixture *fixture));
