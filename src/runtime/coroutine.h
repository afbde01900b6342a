/*
 * A stackless coroutine: a function that is entered again, on its lane, at the place where it last
 * waited. Local variables do not survive a wait, so its state lives in its owner.
 *
 * It begins branches, and then waits for the first of them or for all. Between two waits nothing
 * else runs, and it may free its owner as long as it then returns.
 */
#pragma once

#include "base/list.h"
#include "runtime/timer.h"

struct coroutine {
    void (*body)(struct coroutine *coroutine);
    int place;
    bool wants_all;
    struct list branches;
    struct branch *first; /* after AWAIT_FIRST_OF: the one that finished */
};

/* Something that will finish in a later callback. A zeroed one is not running. */
struct branch {
    struct list link;
    struct coroutine *owner;               /* NULL unless it is running */
    void (*cancel)(struct branch *branch); /* optional */
};

/* A branch that finishes after a time: a pause, or a deadline for the other branches. */
struct delay {
    struct branch branch;
    struct timer timer;
    struct lane *lane;
};

/* A branch that a task finishes. It cannot be cancelled. */
struct step {
    struct branch branch;
    struct task task;
};

/* The whole of a body stands in the block after this. */
#define COROUTINE(coroutine)                                                                       \
    switch ((coroutine)->place)                                                                    \
    case 0:

#define COROUTINE_AWAIT(coroutine, all)                                                            \
    do {                                                                                           \
        if (coroutine_suspend(coroutine, __LINE__, all))                                           \
            return;                                                                                \
        __attribute__((fallthrough));                                                              \
    case __LINE__:;                                                                                \
    } while (0)

/* The first branch to finish wins, and the rest are cancelled. With no branch, neither waits. */
#define AWAIT_FIRST_OF(coroutine) COROUTINE_AWAIT(coroutine, false)
#define AWAIT_ALL_OF(coroutine) COROUTINE_AWAIT(coroutine, true)

/* Runs the body up to its first wait. */
void coroutine_start(struct coroutine *coroutine, void (*body)(struct coroutine *coroutine));

/*
 * At any wait, or on a zeroed coroutine that has not started: cancels the branches, after which the
 * body never runs and the owner may be freed.
 */
void coroutine_abandon(struct coroutine *coroutine);

/* For the macros. Returns whether there is anything to wait for. */
bool coroutine_suspend(struct coroutine *coroutine, int place, bool all);

void branch_begin(struct branch *branch, struct coroutine *owner,
                  void (*cancel)(struct branch *branch));

/* May resume the owner, which may free the branch. Does nothing unless the branch is running. */
void branch_finish(struct branch *branch);

void delay_begin(struct delay *delay, struct coroutine *owner, struct lane *lane, uint64_t ms);

/* Returns the task that finishes it, for a call that runs or posts one when it is done. */
struct task *step_begin(struct step *step, struct coroutine *owner);
