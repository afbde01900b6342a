#include "support.h"
#include "unit.h"

#include <errno.h>
#include <sys/resource.h>

static struct context *context;
static struct probe probes[10];

START_TEST(impossible_shapes_are_refused)
{
    ck_assert_int_eq(context_create(CONTEXT_SHARED, 0, NULL, &context), -EINVAL);
    ck_assert_int_eq(context_create(CONTEXT_DEDICATED, 2, NULL, &context), -EINVAL);
    ck_assert_ptr_null(context);
    context_destroy(NULL);
}

START_TEST(no_kind_leaks_descriptors)
{
    unsigned descriptors = open_descriptors();

    context_destroy(context_new(CONTEXT_DEDICATED, 1));
    context_destroy(context_new(CONTEXT_SHARED, 5));
    context_destroy(context_new(CONTEXT_MANUAL, 5));
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

START_TEST(a_lack_of_descriptors_at_any_step_is_an_error)
{
    struct rlimit usual;
    int error = -EMFILE;
    unsigned attempts = 0;

    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
    for (; error == -EMFILE; attempts++) {
        /* Counted afresh, because libuv 1.44 keeps the epoll of a loop that it fails to open. */
        struct rlimit tight = {open_descriptors() + attempts, usual.rlim_max};
        ck_assert_ptr_null(context);
        setrlimit(RLIMIT_NOFILE, &tight);
        error = context_create(CONTEXT_SHARED, 3, NULL, &context);
        setrlimit(RLIMIT_NOFILE, &usual);
    }
    ck_assert_int_eq(error, 0);
    ck_assert_uint_gt(attempts, 10);
    context_destroy(context);
}

START_TEST(run_returns_when_the_posted_work_is_done)
{
    context = context_new(CONTEXT_SHARED, 2);
    context_run(context);
    lane_post(context_lane(context, 1), probe_init(&probes[0]));
    context_run(context);
    ck_assert_uint_eq(probes[0].runs, 1);
    ck_assert(pthread_equal(probes[0].thread, pthread_self()));
    context_destroy(context);
}

static void assert_current(struct lane *lane)
{
    ck_assert(lane_is_current(lane));
}

START_TEST(a_hosts_threads_stay_until_every_guard_is_released)
{
    struct work_guard first;
    struct work_guard second;
    pthread_t threads[6];

    context = context_new(CONTEXT_SHARED, 2);
    work_guard_acquire(&first, context);
    work_guard_acquire(&second, context);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        threads[i] = thread_lend(context);
    work_guard_release(&first);
    work_guard_release(&first);
    for (unsigned i = 0; i < 100; i++)
        lane_call(context_lane(context, i % 2), assert_current);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        ck_assert_int_eq(pthread_tryjoin_np(threads[i], NULL), EBUSY);

    lane_post(context_lane(context, 1), probe_init(&probes[0]));
    work_guard_release(&second);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        thread_join(threads[i]);
    ck_assert_uint_eq(probes[0].runs, 1);
    context_destroy(context);
}

START_TEST(partners_share_their_work_and_finish_together)
{
    struct context *partner;
    struct work_guard guard;

    context = context_new(CONTEXT_DEDICATED, 1);
    ck_assert_int_eq(context_create(CONTEXT_SHARED, 2, context, &partner), 0);
    work_guard_acquire(&guard, partner);
    pthread_t a = thread_lend(context);
    pthread_t b = thread_lend(partner);
    for (unsigned i = 0; i < 100; i++)
        lane_call(context_lane(i % 2 ? context : partner, 0), assert_current);
    work_guard_release(&guard);
    thread_join(a);
    thread_join(b);
    context_destroy(partner);
    context_destroy(context);
}

START_TEST(poll_runs_at_max_max_tasks_in_order)
{
    context = context_new(CONTEXT_MANUAL, 1);
    struct lane *lane = context_lane(context, 0);

    ck_assert_int_eq(context_poll(context, 5), 0);
    for (unsigned i = 0; i < 6; i++)
        lane_post(lane, probe_init(&probes[i]));
    ck_assert_int_eq(context_poll(context, 0), 0);
    ck_assert_uint_eq(probes[0].runs, 0);
    ck_assert_int_eq(context_poll(context, 4), 4);
    ck_assert_uint_eq(probes[4].runs, 0);

    for (unsigned i = 6; i < 10; i++)
        lane_post(lane, probe_init(&probes[i]));
    ck_assert_int_eq(context_poll(context, 100), 6);
    ck_assert_int_eq(context_poll(context, 100), 0);
    for (unsigned i = 0; i < 10; i++)
        ck_assert_uint_eq(probes[i].order, i + 1);
    context_destroy(context);
}

START_TEST(poll_counts_across_lanes_and_starves_none)
{
    context = context_new(CONTEXT_MANUAL, 2);
    for (unsigned i = 0; i < 10; i++)
        lane_post(context_lane(context, i / 5), probe_init(&probes[i]));
    ck_assert_int_eq(context_poll(context, 1), 1);
    ck_assert_int_eq(context_poll(context, 1), 1);
    ck_assert_uint_eq(probes[0].runs, 1);
    ck_assert_uint_eq(probes[5].runs, 1);
    ck_assert_int_eq(context_poll(context, 6), 6);
    ck_assert_int_eq(context_poll(context, 6), 2);
    context_destroy(context);
}

static void *post_and_poll(void *result)
{
    lane_post(context_lane(context, 0), probe_init(&probes[0]));
    *(int *)result = context_poll(context, 1);
    return NULL;
}

START_TEST(another_thread_may_post_but_not_poll)
{
    int result = 0;

    context = context_new(CONTEXT_MANUAL, 1);
    thread_join(thread_start(post_and_poll, &result));
    ck_assert_int_eq(result, -EPERM);
    ck_assert_uint_eq(probes[0].runs, 0);
    ck_assert_int_eq(context_poll(context, 1), 1);
    context_destroy(context);
}

static void poll_from_inside(struct lane *lane)
{
    lane_post(lane, probe_init(&probes[0]));
    ck_assert_int_eq(context_poll(context, 1), -EDEADLK);
    ck_assert_uint_eq(probes[0].runs, 0);
}

START_TEST(a_nested_poll_is_refused)
{
    context = context_new(CONTEXT_MANUAL, 1);
    manual_call(context, poll_from_inside);
    ck_assert_int_eq(context_poll(context, 1), 1);
    run_to_end(poll_from_inside);
    context_destroy(context);
}

START_TEST(only_a_manual_context_is_polled)
{
    context = context_new(CONTEXT_SHARED, 1);
    ck_assert_int_eq(context_poll(context, 1), -EINVAL);
    context_destroy(context);
}

UNIT_SUITE(context, impossible_shapes_are_refused, no_kind_leaks_descriptors,
           a_lack_of_descriptors_at_any_step_is_an_error, run_returns_when_the_posted_work_is_done,
           a_hosts_threads_stay_until_every_guard_is_released,
           partners_share_their_work_and_finish_together, poll_runs_at_max_max_tasks_in_order,
           poll_counts_across_lanes_and_starves_none, another_thread_may_post_but_not_poll,
           a_nested_poll_is_refused, only_a_manual_context_is_polled);
