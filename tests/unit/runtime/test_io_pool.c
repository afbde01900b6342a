#include "support.h"
#include "unit.h"

#include "runtime/io_pool.h"
#include "runtime/timer.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    LANES = 4,
    THREADS = 3,
    TOKENS = 8,
    HOPS = 500,
};

static struct io_pool *pool;
static unsigned descriptors;

static void begin(enum io_model model, unsigned lanes, unsigned threads)
{
    descriptors = open_descriptors();
    ck_assert_int_eq(io_pool_create(model, lanes, threads, &pool), 0);
    ck_assert_int_eq(io_pool_start(pool), 0);
}

static void join_and_destroy(void)
{
    ck_assert_int_eq(io_pool_join(pool), 0);
    io_pool_destroy(pool);
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

static void end(void)
{
    io_pool_release(pool);
    join_and_destroy();
}

static pthread_t thread_of(unsigned lane)
{
    struct probe probe;

    lane_post(io_pool_lane(pool, lane), probe_init(&probe));
    event_wait(&probe.ran);
    return probe.thread;
}

/* Holds a lane, and with it a thread. */
struct blocker {
    struct task task;
    struct event entered;
    struct event leave;
    pthread_t thread;
};

static void run_blocker(struct task *task)
{
    struct blocker *blocker = CONTAINER_OF(task, struct blocker, task);

    blocker->thread = pthread_self();
    event_raise(&blocker->entered);
    event_wait(&blocker->leave);
}

static void block(struct blocker *blocker, unsigned lane)
{
    blocker->task.run = run_blocker;
    event_init(&blocker->entered);
    event_init(&blocker->leave);
    lane_post(io_pool_lane(pool, lane), &blocker->task);
    event_wait(&blocker->entered);
}

START_TEST(a_pool_needs_lanes_and_threads)
{
    ck_assert_int_eq(io_pool_create(IO_MODEL_SINGLE, 0, 1, &pool), -EINVAL);
    ck_assert_int_eq(io_pool_create(IO_MODEL_POOL, 0, 1, &pool), -EINVAL);
    ck_assert_int_eq(io_pool_create(IO_MODEL_SHARED, 1, 0, &pool), -EINVAL);
    ck_assert_ptr_null(pool);
    io_pool_destroy(NULL);
}

START_TEST(a_pool_that_never_started_is_taken_down)
{
    descriptors = open_descriptors();
    ck_assert_int_eq(io_pool_create(IO_MODEL_POOL, LANES, 0, &pool), 0);
    end();
}

START_TEST(single_runs_every_lane_on_one_thread)
{
    begin(IO_MODEL_SINGLE, LANES, THREADS);
    pthread_t only = thread_of(0);
    ck_assert(!pthread_equal(only, pthread_self()));
    for (unsigned i = 0; i < 200; i++)
        ck_assert(pthread_equal(thread_of(i % LANES), only));
    end();
}

START_TEST(pool_pins_each_lane_to_a_thread_of_its_own)
{
    pthread_t pinned[LANES];

    begin(IO_MODEL_POOL, LANES, 1);
    for (unsigned i = 0; i < LANES; i++) {
        pinned[i] = thread_of(i);
        for (unsigned j = 0; j < i; j++)
            ck_assert(!pthread_equal(pinned[i], pinned[j]));
    }
    for (unsigned i = 0; i < 200; i++)
        ck_assert(pthread_equal(thread_of(i % LANES), pinned[i % LANES]));
    end();
}

START_TEST(a_shared_lane_moves_to_whichever_thread_is_free)
{
    struct blocker first;
    struct blocker second;

    begin(IO_MODEL_SHARED, 3, 2);
    block(&first, 1);
    pthread_t before = thread_of(0);
    block(&second, 2);
    event_raise(&first.leave);
    pthread_t after = thread_of(0);
    event_raise(&second.leave);

    ck_assert(pthread_equal(before, second.thread));
    ck_assert(pthread_equal(after, first.thread));
    ck_assert(!pthread_equal(before, after));
    end();
}

START_TEST(a_blocked_shared_lane_stalls_only_itself)
{
    struct blocker blocker;
    struct probe behind;

    begin(IO_MODEL_SHARED, LANES, 2);
    block(&blocker, 0);
    lane_post(io_pool_lane(pool, 0), probe_init(&behind));
    for (unsigned i = 0; i < 200; i++)
        ck_assert(!pthread_equal(thread_of(1 + i % (LANES - 1)), blocker.thread));
    ck_assert_uint_eq(behind.runs, 0);
    event_raise(&blocker.leave);
    end();
    ck_assert_uint_eq(behind.runs, 1);
}

struct token {
    struct task task;
    unsigned lane;
    unsigned hops_left;
};

/* Relaxed counters and a plain one, so that only the lane orders them for ThreadSanitizer. */
static atomic_uint inside[LANES];
static atomic_uint overlaps;
static unsigned visits[LANES];

static void hop(struct task *task)
{
    struct token *token = CONTAINER_OF(task, struct token, task);

    if (atomic_fetch_add_explicit(&inside[token->lane], 1, memory_order_relaxed) != 0)
        overlaps++;
    if (++visits[token->lane] % 16 == 0)
        sched_yield();
    atomic_fetch_sub_explicit(&inside[token->lane], 1, memory_order_relaxed);
    token->lane = (token->lane + 1) % LANES;
    if (--token->hops_left > 0)
        lane_post(io_pool_lane(pool, token->lane), task);
}

START_TEST(lanes_are_exclusive_and_finish_their_work_after_the_release)
{
    struct token tokens[TOKENS];

    for (enum io_model model = IO_MODEL_SINGLE; model <= IO_MODEL_POOL; model++) {
        begin(model, LANES, THREADS);
        for (unsigned i = 0; i < TOKENS; i++) {
            tokens[i] = (struct token){{.run = hop}, i % LANES, HOPS};
            lane_post(io_pool_lane(pool, i % LANES), &tokens[i].task);
        }
        end();
        ck_assert_uint_eq(overlaps, 0);
        for (unsigned i = 0; i < LANES; i++) {
            ck_assert_uint_eq(visits[i], TOKENS * HOPS / LANES);
            visits[i] = 0;
        }
    }
}

static unsigned farewells;

static void stop_request(struct timer *timer)
{
    (void)timer;
    farewells++;
}

static void stop_from_inside(struct lane *lane)
{
    static struct timer timer;

    io_pool_release(pool);
    io_pool_release(pool);
    ck_assert_int_eq(io_pool_join(pool), -EPERM);
    timer_start(lane, &timer, 5, stop_request);
}

START_TEST(a_callback_may_ask_for_the_stop_but_not_wait_for_it)
{
    for (enum io_model model = IO_MODEL_SINGLE; model <= IO_MODEL_POOL; model++) {
        begin(model, LANES, THREADS);
        farewells = 0;
        lane_call(io_pool_lane(pool, LANES - 1), stop_from_inside);
        join_and_destroy();
        ck_assert_uint_eq(farewells, 1);
    }
}

START_TEST(a_stop_that_races_the_start_wakes_every_thread)
{
    for (unsigned round = 0; round < 90; round++) {
        begin((enum io_model)(round % 3), 1 + round % LANES, 1 + round % 5);
        end();
    }
}

UNIT_SUITE(io_pool, a_pool_needs_lanes_and_threads, a_pool_that_never_started_is_taken_down,
           single_runs_every_lane_on_one_thread, pool_pins_each_lane_to_a_thread_of_its_own,
           a_shared_lane_moves_to_whichever_thread_is_free,
           a_blocked_shared_lane_stalls_only_itself,
           lanes_are_exclusive_and_finish_their_work_after_the_release,
           a_callback_may_ask_for_the_stop_but_not_wait_for_it,
           a_stop_that_races_the_start_wakes_every_thread);
