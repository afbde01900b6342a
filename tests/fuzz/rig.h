/*
 * A daemon with no thread, which starts as a successor does: from a state. It can neither connect,
 * send a datagram, start a process nor read a file; trying to is a failure.
 */
#pragma once

#include "daemon/internal.h"

enum {
    RIG_LANES = 3,
    RIG_LISTENERS = 6,
    RIG_PAIRS = 8,
};

/* The upstreams of the endpoint "relay". They are only names, since nothing connects. */
#define RIG_UPSTREAM "127.64.0.0:7001"
#define RIG_BACKUP "127.64.0.0:7002"

struct rig {
    struct daemon daemon;
    bool stopped;
    int peers[RIG_PAIRS]; /* the other ends of the state's descriptors */
    size_t peer_count;
    struct queue given; /* of int: its descriptors, negated if it has not taken them */
    bool loaded;
};

void rig_prepare(void);

/*
 * `bytes` stand for both LISTENERS and STATE, since each reader skips the other's records. The
 * descriptors of the first are TCP and UDP for "echo", the same for "relay", a UDP socket that no
 * endpoint wants, and a TCP socket that does not listen. Those of the second are socket pairs.
 * Returns whether the state was taken, and is now served. Close the rig either way.
 */
bool rig_open(struct rig *rig, const void *bytes, size_t size);

/* Opens `next` as an upgrade of `rig` would. Close `next` first. */
bool rig_upgrade(struct rig *rig, struct rig *next);

void rig_close(struct rig *rig);

/* Runs `function` on lane 0, and then every lane until no task is left. */
void rig_call(struct rig *rig, void (*function)(struct rig *rig));
