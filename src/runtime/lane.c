/* The tasks of a lane, and one turn of it. loop.c says when the turns run. */
#include "runtime/lane.h"

#include "runtime/clock.h"
#include "runtime/internal.h"
#include "runtime/timer.h"

#include <assert.h>

static _Thread_local struct lane *current;

bool lane_is_current(const struct lane *lane)
{
    return current == lane;
}

bool lane_any_is_current(void)
{
    return current != NULL;
}

uint64_t lane_now_ms(const struct lane *lane)
{
    return lane->now_ms ? lane->now_ms : clock_now_ms();
}

uint64_t lane_busy_ns(const struct lane *lane)
{
    return lane->busy_ns;
}

void lane_allow_busy_poll(struct lane *lane, bool allowed)
{
    lane->never_busy_polls = !allowed;
}

uv_loop_t *lane_loop(struct lane *lane)
{
    return &lane->loop;
}

void lane_wake(struct lane *lane)
{
    uv_async_send(&lane->wake);
}

void lane_post(struct lane *lane, struct task *task)
{
    struct task *newest = atomic_load_explicit(&lane->posted, memory_order_relaxed);

    context_add_work(lane->context, 1);
    do
        task->next = newest;
    while (!atomic_compare_exchange_weak(&lane->posted, &newest, task));
    /* Whoever found the list empty sees to the wake-up; the lane itself looks before it sleeps. */
    if (!newest && current != lane)
        lane_wake(lane);
}

void lane_dispatch(struct lane *lane, struct task *task)
{
    if (current == lane)
        task->run(task);
    else
        lane_post(lane, task);
}

void lane_defer(struct lane *lane, struct task *task)
{
    assert(current == lane);
    task->next = lane->deferred;
    lane->deferred = task;
}

static void take_posted(struct lane *lane)
{
    struct task **end = &lane->tasks;

    while (*end)
        end = &(*end)->next;
    for (struct task *task = atomic_exchange(&lane->posted, NULL), *older; task; task = older) {
        older = task->next;
        task->next = *end;
        *end = task;
    }
}

static unsigned run_tasks(struct task **queue, unsigned max_tasks)
{
    unsigned count = 0;

    for (; *queue && count < max_tasks; count++) {
        struct task *task = *queue;
        *queue = task->next;
        task->run(task);
    }
    return count;
}

/* The turn that follows finds the timers that are due. */
static void on_clock(uv_timer_t *clock)
{
    (void)clock;
}

/* The clock is only ever brought forward: waking once for nothing is cheaper than resetting it. */
static void set_clock(struct lane *lane)
{
    if (!lane->timers)
        return;
    uint64_t due_ms = lane->timers->due_ms;
    if (lane->clock_due_ms <= due_ms && uv_is_active((uv_handle_t *)&lane->clock))
        return;
    uv_timer_start(&lane->clock, on_clock, due_ms - lane->now_ms, 0);
    lane->clock_due_ms = due_ms;
}

static void count_work(struct lane *lane, unsigned tasks_run)
{
    bool holds_work = lane->timers || lane->watch_count > 0;
    long change = (long)holds_work - (long)lane->holds_work - (long)tasks_run;

    lane->holds_work = holds_work;
    if (change != 0)
        context_add_work(lane->context, change);
}

unsigned lane_turn(struct event_batch *batch, unsigned max_tasks)
{
    struct lane *lane = batch->lane;
    uint64_t began_ns = uv_hrtime();

    lane->now_ms = began_ns / 1000000;
    uv_update_time(&lane->loop);
    lane->batch = batch;
    for (int i = 0; i < batch->count; i++) {
        const struct epoll_event *event = &batch->events[i];
        if (event->data.u64 == LANE_KEY_LOOP)
            uv_run(&lane->loop, UV_RUN_NOWAIT);
        else
            watch_deliver(lane, event->data.u64, event->events);
    }
    lane->batch = NULL;
    timer_fire_due(lane);
    if (lane->posted)
        take_posted(lane);
    unsigned tasks_run = run_tasks(&lane->tasks, max_tasks);
    run_tasks(&lane->deferred, UINT_MAX);
    set_clock(lane);
    count_work(lane, tasks_run);
    lane->now_ms = 0;
    counter_add(&lane->busy_ns, uv_hrtime() - began_ns);
    return tasks_run;
}

void lane_enter(struct lane *lane)
{
    bool was_running = atomic_exchange_explicit(&lane->running, true, memory_order_acquire);

    assert(!was_running && !current);
    (void)was_running;
    current = lane;
}

void lane_leave(struct lane *lane)
{
    current = NULL;
    atomic_store_explicit(&lane->running, false, memory_order_release);
}
