#include "support.h"
#include "unit.h"

#include <unistd.h>

enum {
    POSTERS = 4,
    POSTS_EACH = 20000
};

static struct context *context;
static struct probe first;
static struct probe second;

static struct numbered {
    struct task task;
    unsigned poster;
    unsigned number;
} posts[POSTERS][POSTS_EACH];
static unsigned in_order[POSTERS];

static void count_in_order(struct task *task)
{
    struct numbered *post = CONTAINER_OF(task, struct numbered, task);

    in_order[post->poster] += in_order[post->poster] == post->number;
}

static void *post_all(void *row)
{
    struct numbered *own = row;

    for (unsigned i = 0; i < POSTS_EACH; i++)
        lane_post(context_lane(context, 0), &own[i].task);
    return NULL;
}

static void assert_fifo(enum context_kind kind, unsigned runner_count)
{
    struct work_guard guard;
    pthread_t threads[2 * POSTERS];

    context = context_new(kind, 1);
    work_guard_acquire(&guard, context);
    for (unsigned p = 0; p < POSTERS; p++)
        for (unsigned i = 0; i < POSTS_EACH; i++)
            posts[p][i] = (struct numbered){{.run = count_in_order}, p, i};
    for (unsigned i = 0; i < runner_count; i++)
        threads[POSTERS + i] = thread_lend(context);
    for (unsigned p = 0; p < POSTERS; p++)
        threads[p] = thread_start(post_all, posts[p]);
    for (unsigned p = 0; p < POSTERS; p++)
        thread_join(threads[p]);
    work_guard_release(&guard);
    for (unsigned i = 0; i < runner_count; i++)
        thread_join(threads[POSTERS + i]);

    for (unsigned p = 0; p < POSTERS; p++)
        ck_assert_uint_eq(in_order[p], POSTS_EACH);
    context_destroy(context);
}

START_TEST(posts_from_many_threads_are_fifo_on_a_dedicated_lane)
{
    assert_fifo(CONTEXT_DEDICATED, 1);
}

START_TEST(posts_from_many_threads_are_fifo_on_a_shared_lane)
{
    assert_fifo(CONTEXT_SHARED, POSTERS);
}

static void post_then_dispatch(struct lane *lane)
{
    lane_post(lane, probe_init(&first));
    ck_assert_uint_eq(first.runs, 0);
    lane_dispatch(lane, probe_init(&second));
    ck_assert_uint_eq(second.runs, 1);
}

START_TEST(on_the_lane_dispatch_is_inline_and_post_is_not)
{
    run_to_end(post_then_dispatch);
    ck_assert_uint_eq(first.runs, 1);
    ck_assert_uint_eq(second.runs, 1);
}

static void dispatch_to_the_other_lane(struct lane *lane)
{
    ck_assert(lane_is_current(lane));
    ck_assert(!lane_is_current(context_lane(context, 1)));
    lane_dispatch(context_lane(context, 1), probe_init(&second));
    ck_assert_uint_eq(second.runs, 0);
}

START_TEST(off_the_lane_dispatch_posts)
{
    context = context_new(CONTEXT_MANUAL, 2);
    lane_dispatch(context_lane(context, 0), probe_init(&first));
    ck_assert_uint_eq(first.runs, 0);
    manual_call(context, dispatch_to_the_other_lane);
    ck_assert_uint_eq(first.runs, 1);
    ck_assert_uint_eq(second.runs, 1);
    ck_assert(!lane_is_current(context_lane(context, 0)));
    ck_assert(!lane_is_current(context_lane(context, 1)));
    context_destroy(context);
}

static void defer_second(struct task *task)
{
    (void)task;
    lane_defer(context_lane(context, 0), probe_init(&second));
}

START_TEST(a_deferred_task_ends_the_same_turn)
{
    struct task deferring = {.run = defer_second};

    context = context_new(CONTEXT_MANUAL, 1);
    lane_post(context_lane(context, 0), &deferring);
    lane_post(context_lane(context, 0), probe_init(&first));
    ck_assert_int_eq(context_poll(context, 2), 2);
    ck_assert_uint_eq(first.order, 1);
    ck_assert_uint_eq(second.order, 2);
    context_destroy(context);
}

static unsigned reposts;

static void repost_until_probed(struct task *task)
{
    if (++reposts == 100)
        lane_post(context_lane(context, 1), probe_init(&first));
    if (first.runs == 0)
        lane_post(context_lane(context, 0), task);
}

START_TEST(a_task_that_reposts_itself_starves_no_other_lane)
{
    struct task task = {.run = repost_until_probed};

    context = context_new(CONTEXT_SHARED, 2);
    lane_post(context_lane(context, 0), &task);
    context_run(context);
    ck_assert_uint_eq(first.runs, 1);
    context_destroy(context);
}

UNIT_SUITE(lane, posts_from_many_threads_are_fifo_on_a_dedicated_lane,
           posts_from_many_threads_are_fifo_on_a_shared_lane,
           on_the_lane_dispatch_is_inline_and_post_is_not, off_the_lane_dispatch_posts,
           a_deferred_task_ends_the_same_turn, a_task_that_reposts_itself_starves_no_other_lane);
