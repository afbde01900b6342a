#include "support.h"
#include "unit.h"

#include "runtime/executor.h"

#include <errno.h>

enum {
    THREADS = 2,
    CAPACITY = 3,
};

static struct chore {
    struct job job;
    bool worked_off_lane;
    bool done_on_lane;
} chores[THREADS + CAPACITY + 1];

static struct executor *executor;
static struct lane *home;
static struct event begun;
static struct event may_end;

static void work(struct job *job)
{
    CONTAINER_OF(job, struct chore, job)->worked_off_lane = !lane_is_current(home);
    event_raise(&begun);
    event_wait(&may_end);
}

static void done(struct job *job)
{
    CONTAINER_OF(job, struct chore, job)->done_on_lane = lane_is_current(home);
}

static int submit(unsigned index)
{
    chores[index].job = (struct job){.work = work, .done = done};
    return executor_submit(executor, home, &chores[index].job);
}

static void overfill(struct lane *lane)
{
    home = lane;
    for (unsigned i = 0; i < THREADS + CAPACITY; i++) {
        ck_assert_int_eq(submit(i), 0);
        if (i < THREADS)
            event_wait(&begun);
    }
    ck_assert_int_eq(submit(THREADS + CAPACITY), -EAGAIN);
}

START_TEST(a_full_executor_refuses_and_its_jobs_keep_their_lane_running)
{
    struct context *context = context_new(CONTEXT_DEDICATED, 1);
    struct work_guard guard;

    event_init(&begun);
    event_init(&may_end);
    ck_assert_int_eq(executor_create(THREADS, CAPACITY, &executor), 0);
    work_guard_acquire(&guard, context);
    pthread_t thread = thread_lend(context);
    lane_call(context_lane(context, 0), overfill);
    work_guard_release(&guard);

    for (unsigned i = 0; i < THREADS + CAPACITY; i++)
        event_raise(&may_end);
    thread_join(thread);
    executor_destroy(executor);
    context_destroy(context);
    for (unsigned i = 0; i < ARRAY_LENGTH(chores); i++) {
        ck_assert(chores[i].worked_off_lane == (i < THREADS + CAPACITY));
        ck_assert(chores[i].done_on_lane == (i < THREADS + CAPACITY));
    }
}

UNIT_SUITE(executor, a_full_executor_refuses_and_its_jobs_keep_their_lane_running);
