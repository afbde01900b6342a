/* Ordinary libuv handles on a lane, in every way that a lane can be run. */
#include "support.h"
#include "unit.h"

#include "runtime/internal.h"
#include "runtime/io_pool.h"
#include "runtime/timer.h"
#include "runtime/watch.h"

#include <sched.h>
#include <unistd.h>

enum {
    REPEATS = 3,
    PERIOD_MS = 5,
};

static const struct {
    enum io_model model;
    unsigned lanes;
    unsigned threads;
} pools[] = {
    {IO_MODEL_SINGLE, 1, 1},
    {IO_MODEL_SINGLE, 3, 1},
    {IO_MODEL_SHARED, 3, 2},
    {IO_MODEL_POOL, 3, 3},
};

static struct lane *lane_in_use;
static atomic_bool done;
static struct event done_event;

static uv_timer_t timer;
static uv_poll_t poll_handle;
static unsigned firings;
static int ends[2];

static void finish(void)
{
    ck_assert(lane_is_current(lane_in_use));
    done = true;
    event_raise(&done_event);
}

static void prepare(struct lane *lane)
{
    lane_in_use = lane;
    done = false;
    firings = 0;
    ck_assert_int_eq(pipe(ends), 0);
}

/* Runs `start` on a lane and `then` off it. After that nothing wakes the lane from outside. */
static void run_everywhere(void (*start)(struct lane *lane), void (*then)(void))
{
    event_init(&done_event);
    for (size_t i = 0; i < ARRAY_LENGTH(pools); i++) {
        struct io_pool *pool;

        ck_assert_int_eq(io_pool_create(pools[i].model, pools[i].lanes, pools[i].threads, &pool),
                         0);
        prepare(io_pool_lane(pool, pools[i].lanes - 1));
        ck_assert_int_eq(io_pool_start(pool), 0);
        lane_call(lane_in_use, start);
        if (then)
            then();
        event_wait(&done_event);
        io_pool_release(pool);
        ck_assert_int_eq(io_pool_join(pool), 0);
        io_pool_destroy(pool);
    }

    struct context *manual = context_new(CONTEXT_MANUAL, 2);
    prepare(context_lane(manual, 0));
    manual_call(manual, start);
    if (then)
        then();
    while (!done) {
        ck_assert_int_ge(context_poll(manual, 1), 0);
        sched_yield();
    }
    context_destroy(manual);
}

static void on_closed(uv_handle_t *handle)
{
    (void)handle;
    finish();
}

static void close_after_repeats(uv_timer_t *handle)
{
    ck_assert(lane_is_current(lane_in_use));
    if (++firings == REPEATS)
        uv_close((uv_handle_t *)handle, on_closed);
}

static void start_timer(struct lane *lane, uv_timer_cb fire, uint64_t repeat_ms)
{
    ck_assert_int_eq(uv_timer_init(lane_loop(lane), &timer), 0);
    ck_assert_int_eq(uv_timer_start(&timer, fire, PERIOD_MS, repeat_ms), 0);
}

static void start_repeating(struct lane *lane)
{
    start_timer(lane, close_after_repeats, PERIOD_MS);
}

START_TEST(a_libuv_timer_fires_repeats_and_closes)
{
    run_everywhere(start_repeating, NULL);
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
    ck_assert_int_eq(status, 0);
    ck_assert_int_eq(events, UV_READABLE);
    uv_close((uv_handle_t *)handle, on_closed);
}

static void start_poll(struct lane *lane)
{
    ck_assert_int_eq(uv_poll_init(lane_loop(lane), &poll_handle, ends[0]), 0);
    ck_assert_int_eq(uv_poll_start(&poll_handle, UV_READABLE, on_readable), 0);
}

static void make_readable(void)
{
    ck_assert_int_eq(write(ends[1], "x", 1), 1);
}

START_TEST(a_libuv_poll_fires_and_closes)
{
    run_everywhere(start_poll, make_readable);
}

static void count_firing(void)
{
    if (++firings == 3)
        finish();
}

static void on_task(struct task *task)
{
    (void)task;
    count_firing();
}

static void on_own_timer(struct timer *own)
{
    (void)own;
    count_firing();
}

static void use_the_lane(uv_timer_t *handle)
{
    static struct task posted = {.run = on_task};
    static struct task deferred = {.run = on_task};
    static struct timer own;

    (void)handle;
    lane_post(lane_in_use, &posted);
    lane_defer(lane_in_use, &deferred);
    timer_start(lane_in_use, &own, PERIOD_MS, on_own_timer);
}

static void start_once(struct lane *lane)
{
    start_timer(lane, use_the_lane, 0);
}

START_TEST(a_libuv_callback_may_post_defer_and_arm_a_timer)
{
    run_everywhere(start_once, NULL);
}

static struct watch flood;

static void stop_when_done(struct watch *watch, uint32_t events)
{
    (void)events;
    if (done)
        watch_stop(lane_in_use, watch);
}

/* The pipe is never read, so the lane always has an event. */
static void start_repeating_in_a_flood(struct lane *lane)
{
    make_readable();
    flood = (struct watch){.fd = ends[0]};
    ck_assert_int_eq(watch_start(lane, &flood, EPOLLIN, stop_when_done), 0);
    start_repeating(lane);
}

START_TEST(a_lane_that_is_never_idle_still_serves_libuv)
{
    run_everywhere(start_repeating_in_a_flood, NULL);
}

static void expect_epoll_in_loop(struct watch *watch, uint32_t events)
{
    ck_assert(uv_is_active((uv_handle_t *)&lane_in_use->sockets));
    stop_when_done(watch, events);
}

static void start_flood_on_own_thread(struct lane *lane)
{
    prepare(lane);
    start_repeating_in_a_flood(lane);
    watch_moved(lane, &flood, expect_epoll_in_loop);
}

/* To put it back, the kernel would go through every one of the lane's sockets. */
START_TEST(a_busy_lane_keeps_its_epoll_in_the_loop)
{
    event_init(&done_event);
    run_to_end(start_flood_on_own_thread);
    ck_assert(done);
}

static void note_sleep(uv_check_t *handle)
{
    if (uv_metrics_idle_time(handle->loop) > 0)
        uv_close((uv_handle_t *)handle, on_closed);
}

static void repeat_until_done(struct timer *own)
{
    if (!done)
        timer_start(lane_in_use, own, PERIOD_MS, repeat_until_done);
}

static void start_measuring(struct lane *lane)
{
    static uv_check_t after_sleep;
    static struct timer own;

    prepare(lane);
    ck_assert_int_eq(uv_loop_configure(lane_loop(lane), UV_METRICS_IDLE_TIME), 0);
    ck_assert_int_eq(uv_check_init(lane_loop(lane), &after_sleep), 0);
    ck_assert_int_eq(uv_check_start(&after_sleep, note_sleep), 0);
    timer_start(lane, &own, PERIOD_MS, repeat_until_done);
}

START_TEST(a_lane_with_its_own_thread_sleeps_in_libuv)
{
    event_init(&done_event);
    run_to_end(start_measuring);
    ck_assert(done);
}

static void stop_after_repeats(struct timer *own)
{
    if (++firings < REPEATS)
        timer_start(lane_in_use, own, PERIOD_MS, stop_after_repeats);
    else
        ck_assert_uint_eq(lane_in_use->busy_poll.misses, 0);
}

static void wait_without_busy_polling(struct lane *lane)
{
    static struct timer own;

    prepare(lane);
    lane_allow_busy_poll(lane, false);
    timer_start(lane, &own, PERIOD_MS, stop_after_repeats);
}

START_TEST(a_lane_without_busy_polling_never_polls_in_vain)
{
    run_to_end(wait_without_busy_polling);
    ck_assert_uint_eq(firings, REPEATS);
}

static uv_prepare_t before_sleep;
static uint64_t turn_ended_ms;

static void expect_fresh_time(uv_prepare_t *handle)
{
    if (turn_ended_ms == 0 || uv_is_active((uv_handle_t *)&lane_in_use->stay_awake))
        return;
    ck_assert_uint_ge(uv_now(handle->loop), turn_ended_ms);
    uv_prepare_stop(handle);
    done = true;
}

static void take_a_long_turn(struct task *task)
{
    static struct timer own;

    (void)task;
    timer_start(lane_in_use, &own, 4ULL * PERIOD_MS, on_own_timer);
    uint64_t began_ms = uv_now(lane_loop(lane_in_use));
    uv_sleep(2 * PERIOD_MS);
    turn_ended_ms = began_ms + PERIOD_MS;
}

/* libuv runs the prepare handle that started first last, just before it computes its time-out. */
START_TEST(the_sleep_after_a_long_turn_counts_from_its_end)
{
    struct context *context = context_new(CONTEXT_DEDICATED, 1);
    struct task task = {.run = take_a_long_turn};

    prepare(context_lane(context, 0));
    ck_assert_int_eq(uv_prepare_init(lane_loop(lane_in_use), &before_sleep), 0);
    ck_assert_int_eq(uv_prepare_start(&before_sleep, expect_fresh_time), 0);
    lane_post(lane_in_use, &task);
    context_run(context);
    ck_assert(done);
    context_destroy(context);
}

static void expect_poll_has_fired(struct task *task)
{
    (void)task;
    ck_assert(uv_is_closing((uv_handle_t *)&poll_handle));
}

/* The daemon relies on it for a signal that came while the configuration was loading. */
START_TEST(an_event_that_is_pending_at_the_start_comes_before_the_first_task)
{
    struct context *context = context_new(CONTEXT_DEDICATED, 1);
    struct task task = {.run = expect_poll_has_fired};

    event_init(&done_event);
    prepare(context_lane(context, 0));
    start_poll(lane_in_use);
    make_readable();
    lane_post(lane_in_use, &task);
    context_run(context);
    ck_assert(done);
    context_destroy(context);
}

UNIT_SUITE(loop, a_libuv_timer_fires_repeats_and_closes, a_libuv_poll_fires_and_closes,
           a_libuv_callback_may_post_defer_and_arm_a_timer,
           a_lane_that_is_never_idle_still_serves_libuv, a_busy_lane_keeps_its_epoll_in_the_loop,
           a_lane_with_its_own_thread_sleeps_in_libuv,
           a_lane_without_busy_polling_never_polls_in_vain,
           the_sleep_after_a_long_turn_counts_from_its_end,
           an_event_that_is_pending_at_the_start_comes_before_the_first_task);
