#include "support.h"
#include "unit.h"

#include "runtime/coroutine.h"

#include <stdlib.h>

enum {
    BRANCHES = 3,
    AN_HOUR_MS = 3600000
};

static struct coroutine coroutine;
static struct branch branches[BRANCHES];
static unsigned cancelled; /* a bit for each branch */
static unsigned steps;

static void note_cancel(struct branch *branch)
{
    cancelled |= 1U << (branch - branches);
}

static void begin_all(void)
{
    for (unsigned i = 0; i < BRANCHES; i++)
        branch_begin(&branches[i], &coroutine, note_cancel);
}

static void first_then_all(struct coroutine *self)
{
    COROUTINE (self) {
        AWAIT_FIRST_OF(self);
        AWAIT_ALL_OF(self);
        steps++;
        begin_all();
        AWAIT_FIRST_OF(self);
        ck_assert_ptr_eq(self->first, &branches[1]);
        steps++;
        begin_all();
        AWAIT_ALL_OF(self);
        steps++;
    }
}

START_TEST(first_of_cancels_the_rest_and_all_of_waits_for_each)
{
    coroutine_start(&coroutine, first_then_all);
    ck_assert_uint_eq(steps, 1);
    branch_finish(&branches[1]);
    ck_assert_uint_eq(steps, 2);
    ck_assert_uint_eq(cancelled, 5);

    cancelled = 0;
    branch_finish(&branches[2]);
    branch_finish(&branches[2]);
    branch_finish(&branches[0]);
    ck_assert_uint_eq(steps, 2);
    branch_finish(&branches[1]);
    ck_assert_uint_eq(steps, 3);
    ck_assert_uint_eq(cancelled, 0);
}

START_TEST(an_abandoned_coroutine_cancels_its_branches_and_never_resumes)
{
    coroutine_start(&coroutine, first_then_all);
    coroutine_abandon(&coroutine);
    ck_assert_uint_eq(cancelled, 7);
    branch_finish(&branches[1]);
    ck_assert_uint_eq(steps, 1);
}

struct sleeper {
    struct coroutine coroutine;
    struct lane *lane;
    struct delay soon;
    struct delay late;
};

static void sleep_thrice(struct coroutine *self)
{
    struct sleeper *sleeper = CONTAINER_OF(self, struct sleeper, coroutine);

    COROUTINE (self) {
        for (; steps < 3; steps++) {
            delay_begin(&sleeper->late, self, sleeper->lane, AN_HOUR_MS);
            delay_begin(&sleeper->soon, self, sleeper->lane, 1);
            AWAIT_FIRST_OF(self);
            ck_assert_ptr_eq(self->first, &sleeper->soon.branch);
            ck_assert(lane_is_current(sleeper->lane));
        }
        free(sleeper);
    }
}

static void start_sleeper(struct lane *lane)
{
    struct sleeper *sleeper = calloc(1, sizeof *sleeper);

    sleeper->lane = lane;
    coroutine_start(&sleeper->coroutine, sleep_thrice);
}

START_TEST(a_loop_of_delays_leaves_no_timer_and_may_free_its_owner)
{
    run_to_end(start_sleeper);
    ck_assert_uint_eq(steps, 3);
}

UNIT_SUITE(coroutine, first_of_cancels_the_rest_and_all_of_waits_for_each,
           an_abandoned_coroutine_cancels_its_branches_and_never_resumes,
           a_loop_of_delays_leaves_no_timer_and_may_free_its_owner);
