/*
 * A lane's libuv loop, and when its turns run.
 *
 * A lane with a thread of its own sleeps in uv_run, where one uv_poll_t watches the lane's epoll.
 * A lane that shares threads cannot sleep in its own loop. Its epoll holds the loop's descriptor
 * instead, so that the context has one descriptor to wait on for each lane.
 */
#include "runtime/internal.h"

#include "base/macros.h"
#include "runtime/clock.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Returns whether a turn would have anything to do. */
static bool fetch_events(void *argument)
{
    struct event_batch *batch = argument;

    batch->count = epoll_wait(batch->lane->epoll_fd, batch->events, EVENTS_PER_TURN, 0);
    return batch->count > 0 || lane_has_tasks(batch->lane);
}

/* Fills the batch, and returns true, unless the lane should sleep. */
static bool fetch_more_events(struct event_batch *batch)
{
    struct lane *lane = batch->lane;

    /* After several events more are likely to wait, and going through libuv costs a system call. */
    if ((batch->count > 1 || lane_has_tasks(lane)) && fetch_events(batch))
        return true;
    /* A lane that busy-polls could take the core from the job that it waits for. */
    return !lane->never_busy_polls && lane->jobs_out == 0 &&
           busy_poll_wait(&lane->busy_poll, fetch_events, batch);
}

static void on_awake(uv_idle_t *handle)
{
    (void)handle;
}

/* Ending the sleep is all that it is for. */
static void on_sockets_ready(uv_poll_t *handle, int status, int events)
{
    (void)handle;
    (void)status;
    (void)events;
}

/*
 * Whatever woke the loop, its turns run here, after every other libuv callback. They go on for at
 * most a millisecond, and then libuv's own handles are served again.
 */
static void run_turns(uv_prepare_t *handle)
{
    struct lane *lane = CONTAINER_OF(handle, struct lane, before_sleep);
    uint64_t began_ms = uv_now(&lane->loop);
    struct event_batch batch;

    batch.lane = lane;
    uv_idle_stop(&lane->stay_awake);
    fetch_events(&batch);
    do {
        lane_turn(&batch, UINT_MAX);
        if (context_is_finished(lane->context))
            return uv_stop(&lane->loop);
        if (uv_now(&lane->loop) != began_ms) {
            uv_idle_start(&lane->stay_awake, on_awake);
            return;
        }
    } while (fetch_more_events(&batch));
    /* libuv's time is that of the last turn's start, which would make its timers late. */
    uv_update_time(&lane->loop);
}

void loop_run(struct lane *lane)
{
    lane_enter(lane);
    /* An event that is already pending comes before the first task. */
    uv_run(&lane->loop, UV_RUN_NOWAIT);
    uv_prepare_start(&lane->before_sleep, run_turns);
    uv_run(&lane->loop, UV_RUN_DEFAULT);
    uv_prepare_stop(&lane->before_sleep);
    lane_leave(lane);
}

/* Like the clock, it is only ever brought forward, and not by the millisecond of rounding. */
static void set_timer_fd(struct lane *lane, int timeout_ms)
{
    uint64_t now_ms = clock_now_ms();
    uint64_t due_ms = now_ms + (unsigned)timeout_ms;

    if (lane->timer_fd_due_ms > now_ms && lane->timer_fd_due_ms <= due_ms + 1)
        return;
    struct itimerspec when = {
        .it_value = {.tv_sec = (time_t)(due_ms / 1000), .tv_nsec = (long)(due_ms % 1000) * 1000000},
    };
    timerfd_settime(lane->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
    lane->timer_fd_due_ms = due_ms;
}

unsigned loop_step(struct lane *lane, unsigned max_tasks)
{
    struct event_batch batch;

    batch.lane = lane;
    lane_enter(lane);
    fetch_events(&batch);
    unsigned tasks_run = lane_turn(&batch, max_tasks);

    /* New watchers, closing handles and timers do not make libuv's descriptor readable. */
    uv_update_time(&lane->loop);
    int timeout_ms = uv_backend_timeout(&lane->loop);
    if (timeout_ms == 0 || lane_has_tasks(lane))
        lane_wake(lane);
    else if (timeout_ms > 0)
        set_timer_fd(lane, timeout_ms);
    lane_leave(lane);
    return tasks_run;
}

/* It stays there, because each time that it is added the kernel goes through all its sockets. */
static int put_epoll_in_loop(struct lane *lane)
{
    uv_prepare_init(&lane->loop, &lane->before_sleep);
    uv_idle_init(&lane->loop, &lane->stay_awake);
    int error = uv_poll_init(&lane->loop, &lane->sockets, lane->epoll_fd);
    return error ? error : uv_poll_start(&lane->sockets, UV_READABLE, on_sockets_ready);
}

static int watch_for_loop(struct lane *lane, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.u64 = LANE_KEY_LOOP};

    return epoll_ctl(lane->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

static int put_loop_in_epoll(struct lane *lane)
{
    lane->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (lane->timer_fd < 0)
        return -errno;
    /* Edge-triggered, the timerfd never has to be read. */
    int error = watch_for_loop(lane, lane->timer_fd, EPOLLIN | EPOLLET);
    return error ? error : watch_for_loop(lane, uv_backend_fd(&lane->loop), EPOLLIN);
}

int loop_open(struct lane *lane, struct context *context, bool own_thread)
{
    *lane = (struct lane){.context = context, .epoll_fd = -1, .timer_fd = -1};

    int error = uv_loop_init(&lane->loop);
    if (error)
        return error;
    uv_timer_init(&lane->loop, &lane->clock);
    error = uv_async_init(&lane->loop, &lane->wake, NULL);
    if (!error && (lane->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        error = -errno;
    if (!error)
        error = own_thread ? put_epoll_in_loop(lane) : put_loop_in_epoll(lane);
    /* libuv registers its descriptors only when it runs; until then no wake-up would arrive. */
    if (error)
        loop_close(lane);
    else
        uv_run(&lane->loop, UV_RUN_NOWAIT);
    return error;
}

static void close_handle(uv_handle_t *handle, void *argument)
{
    (void)argument;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void loop_close(struct lane *lane)
{
    uv_walk(&lane->loop, close_handle, NULL);
    uv_run(&lane->loop, UV_RUN_NOWAIT);
    int busy = uv_loop_close(&lane->loop);
    assert(!busy);
    (void)busy;

    if (lane->timer_fd >= 0)
        close(lane->timer_fd);
    if (lane->epoll_fd >= 0)
        close(lane->epoll_fd);
    free(lane->slots);
}
