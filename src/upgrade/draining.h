/* Earlier processes that are still finishing sessions. Lane 0 changes them; any thread may list. */
#pragma once

#include "base/cidr_block.h"
#include "base/list.h"
#include "net/quota.h"
#include "runtime/timer.h"
#include "runtime/watch.h"
#include "upgrade/wire.h"

#include <pthread.h>

struct predecessor {
    struct list link;
    struct predecessors *owner;
    struct watch
        channel; /* it sends its count of sessions, and hears of a stop when this is shut */
    pid_t pid;
    char version[VERSION_BYTES];
    unsigned sessions;
    struct task *first_report; /* runs at its first word, or NULL */
};

struct predecessors {
    struct lane *lane;
    struct quotas *quotas; /* each channel is charged as a descriptor */
    pthread_mutex_t lock;
    struct list all; /* oldest first */
    struct task *gone;
    struct timer retry; /* for a channel that could not be watched */
};

void predecessors_init(struct predecessors *predecessors, struct lane *lane, struct quotas *quotas);

/*
 * Takes over the channel, and does not read it yet. For a process that is only to be waited for, a
 * pidfd will do. Returns NULL when out of memory.
 */
struct predecessor *predecessors_add(struct predecessors *predecessors, int channel, pid_t pid,
                                     const char *version, unsigned sessions);

void predecessors_listen(struct predecessors *predecessors);

/* Until predecessors_listen, every channel stays open, even if its process ends. */
void predecessors_pause(struct predecessors *predecessors);

/* Tells each to end the sessions of this source. */
void predecessors_block(struct predecessors *predecessors, const struct cidr_block *source);

/* Tells each to drain. */
void predecessors_stop(struct predecessors *predecessors);

/* Posts `gone` when none is left, which may be now. */
void predecessors_await(struct predecessors *predecessors, struct task *gone);

/* Closes every channel. Unless a successor has them too, the predecessors then drain. */
void predecessors_disconnect(struct predecessors *predecessors);

/* From any thread. Skips those without sessions, which are about to exit. */
void predecessors_each(struct predecessors *predecessors,
                       void (*visit)(const struct predecessor *predecessor, void *context),
                       void *context);

/* From any thread: the sessions that they last reported. */
long predecessors_count_sessions(struct predecessors *predecessors);
