/* What the files of the runtime share, and nothing outside it may use. */
#pragma once

#include "base/counter.h"
#include "runtime/busy_poll.h"
#include "runtime/lane.h"

#include <stdatomic.h>

struct context;
struct timer;
struct watch_slot;

/* Events with a key below this are the lane's own; the low half of any other key is a slot. */
enum {
    LANE_KEY_LOOP,
    LANE_KEY_CLOCK,
    LANE_FIRST_SLOT
};

struct lane {
    /* Written by any thread, so on a cache line of its own. */
    _Alignas(64) _Atomic(struct task *) posted; /* newest first */

    _Alignas(64) atomic_bool running; /* orders one thread's turn before the next thread's */
    struct context *context;
    struct task *tasks; /* taken from `posted`, oldest first */
    struct task *deferred;
    uint64_t now_ms;
    counter busy_ns;
    bool holds_work;
    unsigned jobs_out; /* with the executor */

    int epoll_fd; /* readable whenever the lane has something to do */
    struct busy_poll busy_poll;
    struct watch_slot *slots;
    uint32_t slot_capacity;
    uint32_t free_slot;
    uint32_t watch_count;

    struct timer *timers; /* the earliest, and the root of the heap */
    int clock_fd;
    uint64_t clock_due_ms;

    uv_loop_t loop;
    uv_async_t wake;
};

int lane_open(struct lane *lane, struct context *context);
void lane_close(struct lane *lane);

/* Whether the calling thread is inside a turn of any lane. */
bool lane_in_turn(void);

/*
 * Runs ready descriptors, due timers and at most `max_tasks` of the tasks posted so far, and
 * returns the number of tasks. Whatever is left over keeps `epoll_fd` readable.
 */
unsigned lane_turn(struct lane *lane, bool wait, unsigned max_tasks);

/* From any thread: causes a turn. */
void lane_wake(struct lane *lane);

void timer_fire_due(struct lane *lane);
void watch_deliver(struct lane *lane, uint64_t key, uint32_t events);

void context_add_work(struct context *context, long amount);
