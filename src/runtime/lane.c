/*
 * A lane waits on an epoll of its own, which holds the watched descriptors, a timerfd and the
 * libuv loop. A turn that only serves sockets thus costs one epoll_wait, and libuv runs when it
 * has something to do.
 */
#include "runtime/lane.h"

#include "runtime/internal.h"
#include "runtime/timer.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    EVENTS_PER_TURN = 128
};

static _Thread_local struct lane *current;

static int add_source(struct lane *lane, int fd, uint32_t events, uint64_t key)
{
    struct epoll_event event = {.events = events, .data.u64 = key};

    return epoll_ctl(lane->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

static int open_sources(struct lane *lane)
{
    lane->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (lane->epoll_fd < 0)
        return -errno;
    lane->clock_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (lane->clock_fd < 0)
        return -errno;
    /* Edge-triggered, the clock never has to be read. */
    int error = add_source(lane, lane->clock_fd, EPOLLIN | EPOLLET, LANE_KEY_CLOCK);
    return error ? error : add_source(lane, uv_backend_fd(&lane->loop), EPOLLIN, LANE_KEY_LOOP);
}

int lane_open(struct lane *lane, struct context *context)
{
    *lane = (struct lane){.context = context, .epoll_fd = -1, .clock_fd = -1};

    int error = uv_loop_init(&lane->loop);
    if (error)
        return error;
    error = uv_async_init(&lane->loop, &lane->wake, NULL);
    if (error) {
        uv_loop_close(&lane->loop);
        return error;
    }
    /* libuv registers its descriptors only when it runs; until then no wake-up would arrive. */
    uv_run(&lane->loop, UV_RUN_NOWAIT);
    error = open_sources(lane);
    if (error)
        lane_close(lane);
    return error;
}

void lane_close(struct lane *lane)
{
    uv_close((uv_handle_t *)&lane->wake, NULL);
    uv_run(&lane->loop, UV_RUN_NOWAIT);
    int busy = uv_loop_close(&lane->loop);
    assert(!busy);
    (void)busy;

    if (lane->clock_fd >= 0)
        close(lane->clock_fd);
    if (lane->epoll_fd >= 0)
        close(lane->epoll_fd);
    free(lane->slots);
}

bool lane_is_current(const struct lane *lane)
{
    return current == lane;
}

bool lane_in_turn(void)
{
    return current != NULL;
}

uint64_t lane_now_ms(const struct lane *lane)
{
    return lane->now_ms;
}

uint64_t lane_busy_ns(const struct lane *lane)
{
    return lane->busy_ns;
}

void lane_disable_busy_poll(struct lane *lane)
{
    lane->busy_poll.disabled = true;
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
    /* Whoever found the list empty sees to the wake-up; a turn does so as it ends. */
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

/* The clock is only ever brought forward: waking once for nothing is cheaper than resetting it. */
static void set_clock(struct lane *lane)
{
    if (!lane->timers)
        return;
    uint64_t due_ms = lane->timers->due_ms;
    if (lane->clock_due_ms > lane->now_ms && lane->clock_due_ms <= due_ms)
        return;
    struct itimerspec when = {
        .it_value = {.tv_sec = (time_t)(due_ms / 1000), .tv_nsec = (long)(due_ms % 1000) * 1000000},
    };
    timerfd_settime(lane->clock_fd, TFD_TIMER_ABSTIME, &when, NULL);
    lane->clock_due_ms = due_ms;
}

static void end_turn(struct lane *lane, unsigned tasks_run)
{
    set_clock(lane);
    /* libuv's new watchers and closing handles do not make its descriptor readable. */
    if (lane->tasks || lane->posted || uv_backend_timeout(&lane->loop) == 0)
        lane_wake(lane);

    bool holds_work = lane->timers || lane->watch_count > 0;
    long change = (long)holds_work - (long)lane->holds_work - (long)tasks_run;
    lane->holds_work = holds_work;
    if (change != 0)
        context_add_work(lane->context, change);
}

unsigned lane_turn(struct lane *lane, bool wait, unsigned max_tasks)
{
    struct epoll_event events[EVENTS_PER_TURN];

    bool was_running = atomic_exchange_explicit(&lane->running, true, memory_order_acquire);
    assert(!was_running && !current);
    (void)was_running;
    current = lane;

    /* Looking again before it sleeps, a lane could take the core from the job that it waits for. */
    int count = wait && lane->jobs_out == 0
                    ? busy_poll_wait(&lane->busy_poll, lane->epoll_fd, events, EVENTS_PER_TURN)
                    : epoll_wait(lane->epoll_fd, events, EVENTS_PER_TURN, wait ? -1 : 0);
    uint64_t began_ns = uv_hrtime();
    lane->now_ms = began_ns / 1000000;
    for (int i = 0; i < count; i++) {
        uint64_t key = events[i].data.u64;
        if (key == LANE_KEY_LOOP)
            uv_run(&lane->loop, UV_RUN_NOWAIT);
        else if (key != LANE_KEY_CLOCK)
            watch_deliver(lane, key, events[i].events);
    }
    timer_fire_due(lane);
    if (lane->posted)
        take_posted(lane);
    unsigned tasks_run = run_tasks(&lane->tasks, max_tasks);
    run_tasks(&lane->deferred, UINT_MAX);
    end_turn(lane, tasks_run);
    counter_add(&lane->busy_ns, uv_hrtime() - began_ns);

    current = NULL;
    atomic_store_explicit(&lane->running, false, memory_order_release);
    return tasks_run;
}
