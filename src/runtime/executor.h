/* Threads for work that would hold up a lane. They start on first use, and the queue is bounded. */
#pragma once

#include "base/fair_queue.h"
#include "runtime/lane.h"

struct executor;

/* Lives inside its owner, who sets the first four fields and then leaves it alone until `done`. */
struct job {
    void (*work)(struct job *job); /* on a thread of the executor */
    void (*done)(struct job *job); /* afterwards, on the lane that asked */
    struct fair_owner *owner;      /* whose turn it takes; all jobs with NULL take one turn */
    bool urgent;                   /* it goes ahead of its owner's other jobs */
    struct lane *lane;
    struct list link;
    struct task result;
};

/* `capacity` counts the jobs that wait for a thread. Returns 0 or -ENOMEM. */
int executor_create(unsigned threads, unsigned capacity, struct executor **executor);

/* Joins the threads. Call it after the lanes have finished, and before they go. Takes NULL. */
void executor_destroy(struct executor *executor);

/*
 * Call it on `lane`. Jobs of one owner and kind begin in order, and each counts as work of its lane
 * until `done` has run. Returns 0, or -EAGAIN when the queue is full or not one thread can be
 * started.
 */
int executor_submit(struct executor *executor, struct lane *lane, struct job *job);
