/*
 * A lane is a libuv loop, a task queue, timers and watched descriptors, run by at most one thread
 * at a time. Whatever belongs to a lane therefore needs no lock. Lanes come from a context.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct lane;

/* Lives inside its owner, so queueing cannot fail. It may be queued again once `run` is entered. */
struct task {
    void (*run)(struct task *task);
    struct task *next;
};

/* From any thread. Tasks run in the order in which they were posted. */
void lane_post(struct lane *lane, struct task *task);

/* From any thread: runs the task now when called on the lane, and posts it otherwise. */
void lane_dispatch(struct lane *lane, struct task *task);

/* From any thread. */
bool lane_is_current(const struct lane *lane);

/* On the lane: runs the task at the end of this turn. Touches nothing that threads share. */
void lane_defer(struct lane *lane, struct task *task);

/* On the lane: the monotonic time at which this turn began, or between turns the time now. */
uint64_t lane_now_ms(const struct lane *lane);

/* From any thread: the time that its turns have taken, without the waiting. */
uint64_t lane_busy_ns(const struct lane *lane);

/* From any thread. Unless allowed, as at first, it sleeps whenever it has nothing to do. */
void lane_allow_busy_poll(struct lane *lane, bool allowed);

/*
 * For libuv handles, which fire by themselves in every kind of context. Start them on the lane. A
 * handle is not work: hold a guard for as long as it matters. Destroying the context closes the
 * handles that are left, so they must last until then.
 */
uv_loop_t *lane_loop(struct lane *lane);
