/* What several suites need. Waits have no deadline of their own: the runner ends a hung test. */
#pragma once

#include "base/macros.h"
#include "runtime/context.h"

#include <pthread.h>
#include <semaphore.h>

/* Each raise lets one wait through. */
struct event {
    sem_t count;
};

void event_init(struct event *event);
void event_raise(struct event *event);
void event_wait(struct event *event);

pthread_t thread_start(void *(*run)(void *), void *argument);
void thread_join(pthread_t thread);

/* Starts a thread that runs the context until it is finished. */
pthread_t thread_lend(struct context *context);

struct context *context_new(enum context_kind kind, unsigned lane_count);

/* Runs `function` on a lane that other threads run, and waits for it. */
void lane_call(struct lane *lane, void (*function)(struct lane *lane));

/* Runs `function` on the first lane of a manual context, in one poll. */
void manual_call(struct context *context, void (*function)(struct lane *lane));

/* Runs `function` on a lane of its own, and then the lane until its work is done. */
void run_to_end(void (*function)(struct lane *lane));

/* A task that notes its runs. */
struct probe {
    struct task task;
    struct event ran;
    unsigned runs;
    unsigned order; /* of its last run among those of all probes, from 1 */
    pthread_t thread;
};

/* Returns the probe's task. */
struct task *probe_init(struct probe *probe);

unsigned open_descriptors(void);

/* From a sequence whose seed is printed, and can be set with ARKNET_SEED. */
unsigned random_below(unsigned bound);
