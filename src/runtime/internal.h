/* What the files of the runtime share, and nothing outside it may use. */
#pragma once

#include "base/counter.h"
#include "runtime/busy_poll.h"
#include "runtime/lane.h"

#include <stdatomic.h>
#include <sys/epoll.h>

struct context;
struct timer;
struct watch_slot;

enum {
    LANE_KEY_LOOP, /* an event with this key is libuv's; the low half of any other key is a slot */
    LANE_FIRST_SLOT
};

enum {
    EVENTS_PER_TURN = 128
};

struct lane {
    /* Written by any thread, so on a cache line of its own. */
    _Alignas(64) _Atomic(struct task *) posted; /* newest first */

    _Alignas(64) atomic_bool running; /* orders one thread's turn before the next thread's */
    struct context *context;
    struct task *tasks; /* taken from `posted`, oldest first */
    struct task *deferred;
    uint64_t now_ms;           /* 0 between turns */
    struct event_batch *batch; /* while its events are being delivered, or NULL */
    counter busy_ns;
    bool holds_work;
    unsigned jobs_out; /* with the executor */

    int epoll_fd; /* edge-triggered for the most part, which uv_poll_t cannot be */
    struct watch_slot *slots;
    uint32_t slot_capacity;
    uint32_t free_slot;
    uint32_t watch_count;

    struct timer *timers; /* the earliest, and the root of the heap */
    uv_timer_t clock;     /* wakes the lane for the earliest */
    uint64_t clock_due_ms;

    uv_loop_t loop;
    uv_async_t wake;

    /* With a thread of its own, the loop watches the epoll. */
    uv_poll_t sockets;
    uv_prepare_t before_sleep;
    uv_idle_t stay_awake;
    struct busy_poll busy_poll;
    atomic_bool never_busy_polls;

    /* Otherwise the epoll watches the loop, and a timerfd stands for the loop's timers. */
    int timer_fd;
    uint64_t timer_fd_due_ms;
};

/* The events of one turn. */
struct event_batch {
    struct lane *lane;
    int count;
    struct epoll_event events[EVENTS_PER_TURN];
};

/* The calling thread runs the lane from the one call to the other. */
void lane_enter(struct lane *lane);
void lane_leave(struct lane *lane);

/* Whether the calling thread is running any lane. */
bool lane_any_is_current(void);

/*
 * Runs the batch, due timers and at most `max_tasks` of the tasks posted so far. Returns the number
 * of tasks.
 */
unsigned lane_turn(struct event_batch *batch, unsigned max_tasks);

static inline bool lane_has_tasks(const struct lane *lane)
{
    return lane->tasks || lane->posted;
}

/* From any thread: causes a turn. */
void lane_wake(struct lane *lane);

/* Returns 0 or a negative errno. */
int loop_open(struct lane *lane, struct context *context, bool own_thread);
void loop_close(struct lane *lane);

/* For a lane with its own thread: runs it until its context is finished. */
void loop_run(struct lane *lane);

/* For any other lane: one turn, with no wait. `epoll_fd` is readable whenever another is due. */
unsigned loop_step(struct lane *lane, unsigned max_tasks);

void timer_fire_due(struct lane *lane);
void watch_deliver(struct lane *lane, uint64_t key, uint32_t events);

bool context_is_finished(const struct context *context);
void context_add_work(struct context *context, long amount);
