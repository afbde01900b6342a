/*
 * A context is lanes and the way in which threads run them. It owns no thread: the io pool, or a
 * host program, lends threads by calling context_run.
 *
 * Work is a guard, a posted task, an armed timer or an active watch. When the last work ends the
 * context is finished for good, and its threads return.
 */
#pragma once

#include "runtime/lane.h"

enum context_kind {
    CONTEXT_DEDICATED, /* one lane, and one thread that sleeps in its libuv loop */
    CONTEXT_SHARED,    /* any free thread takes any ready lane */
    CONTEXT_MANUAL,    /* no thread: its creator calls context_poll, and it never finishes */
};

struct context;

struct work_guard {
    struct context *context;
};

/*
 * With a `partner`, which no thread may be running yet, the contexts count their work together and
 * finish together, so that a task can always be posted from one to the other.
 * Returns 0 or a negative errno.
 */
int context_create(enum context_kind kind, unsigned lane_count, struct context *partner,
                   struct context **context);

/* Only once no thread runs it or its partners, or can post to it. Takes NULL. */
void context_destroy(struct context *context);

struct lane *context_lane(struct context *context, unsigned index);

/* Lends the calling thread until the context is finished; with no work, that is at once. */
void context_run(struct context *context);

/*
 * Runs a manual context without waiting: what is ready or due, and at most `max_tasks` posted
 * tasks. 0 runs nothing at all. Returns the number of tasks, -EPERM on a thread that did not
 * create the context, -EDEADLK from inside a callback, or -EINVAL for another kind of context.
 */
int context_poll(struct context *context, unsigned max_tasks);

/* Both from any thread. Releasing a guard again does nothing. */
void work_guard_acquire(struct work_guard *guard, struct context *context);
void work_guard_release(struct work_guard *guard);
