#include "support.h"
#include "unit.h"

#include "runtime/timer.h"

#include <stdlib.h>

enum {
    DAY_MS = 24 * 60 * 60 * 1000
};

static struct lane *home;
static struct timer near;
static struct timer far;
static unsigned fired;

static void must_not_fire(struct timer *timer)
{
    ck_abort_msg("timer %p fired", (void *)timer);
}

static void count(struct timer *timer)
{
    (void)timer;
    fired++;
}

static void start_one(struct lane *lane)
{
    timer_start(lane, &near, 30, count);
}

START_TEST(a_timer_is_work_and_is_never_early)
{
    uint64_t before_ns = uv_hrtime();

    run_to_end(start_one);
    ck_assert_uint_eq(fired, 1);
    ck_assert_uint_ge(uv_hrtime() - before_ns, 30 * 1000000ULL);
}

static void cancel_both(struct timer *timer)
{
    fired++;
    timer_cancel(home, timer);
    timer_cancel(home, &far);
    timer_cancel(home, &far);
}

static void start_near(struct task *task)
{
    (void)task;
    timer_start(home, &near, 1, cancel_both);
}

static void start_far_and_later_near(struct lane *lane)
{
    static struct task later = {.run = start_near};

    home = lane;
    timer_cancel(lane, &far);
    timer_start(lane, &far, DAY_MS, must_not_fire);
    lane_post(lane, &later);
}

START_TEST(an_earlier_timer_overtakes_and_cancelling_ends_the_work)
{
    run_to_end(start_far_and_later_near);
    ck_assert_uint_eq(fired, 1);
}

static struct timer *rivals[8];

static void free_all_rivals(struct timer *timer)
{
    (void)timer;
    fired++;
    for (size_t i = 0; i < ARRAY_LENGTH(rivals); i++) {
        timer_cancel(home, rivals[i]);
        free(rivals[i]);
    }
}

static void start_rivals(struct lane *lane)
{
    home = lane;
    for (size_t i = 0; i < ARRAY_LENGTH(rivals); i++) {
        rivals[i] = calloc(1, sizeof(struct timer));
        ck_assert_ptr_nonnull(rivals[i]);
        timer_start(lane, rivals[i], 0, free_all_rivals);
    }
}

START_TEST(a_timer_that_is_due_can_be_cancelled_and_freed)
{
    run_to_end(start_rivals);
    ck_assert_uint_eq(fired, 1);
}

static void restart(struct timer *timer)
{
    fired++;
    timer_start(home, timer, 0, restart);
}

static void start_restarting(struct lane *lane)
{
    home = lane;
    timer_start(lane, &near, 0, restart);
}

static void stop_restarting(struct lane *lane)
{
    timer_cancel(lane, &near);
}

START_TEST(a_timer_with_no_delay_waits_for_a_later_turn)
{
    struct context *context = context_new(CONTEXT_MANUAL, 1);

    manual_call(context, start_restarting);
    ck_assert_uint_eq(fired, 0);
    while (fired < 5) {
        unsigned before = fired;
        if (context_poll(context, 1) != 0 || fired > before + 1)
            ck_abort_msg("one turn took the count from %u to %u", before, fired);
    }
    manual_call(context, stop_restarting);
    context_destroy(context);
}

static struct modelled {
    struct timer timer;
    uint64_t due_ms; /* 0 while it must not fire */
} model[300];
static unsigned changes_left = 10000;

static void fire_modelled(struct timer *timer);

static void change_at_random(unsigned changes)
{
    for (; changes > 0 && changes_left > 0; changes--, changes_left--) {
        struct modelled *item = &model[random_below(ARRAY_LENGTH(model))];
        if (random_below(4) == 0) {
            timer_cancel(home, &item->timer);
            item->due_ms = 0;
        } else {
            unsigned delay_ms = random_below(25);
            timer_start(home, &item->timer, delay_ms, fire_modelled);
            item->due_ms = lane_now_ms(home) + delay_ms;
        }
    }
}

static void fire_modelled(struct timer *timer)
{
    struct modelled *item = CONTAINER_OF(timer, struct modelled, timer);

    ck_assert_uint_ne(item->due_ms, 0);
    ck_assert_uint_le(item->due_ms, lane_now_ms(home));
    for (size_t i = 0; i < ARRAY_LENGTH(model); i++)
        if (model[i].due_ms != 0 && model[i].due_ms < item->due_ms)
            ck_abort_msg("timer %zu was passed over", i);
    item->due_ms = 0;
    change_at_random(4);
}

static void start_model(struct lane *lane)
{
    home = lane;
    change_at_random(1000);
}

START_TEST(random_starts_moves_and_cancels_agree_with_a_model)
{
    struct context *context = context_new(CONTEXT_SHARED, 1);
    struct work_guard guard;

    work_guard_acquire(&guard, context);
    pthread_t other = thread_lend(context);
    lane_call(context_lane(context, 0), start_model);
    work_guard_release(&guard);
    context_run(context);
    thread_join(other);

    ck_assert_uint_eq(changes_left, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(model); i++)
        ck_assert_uint_eq(model[i].due_ms, 0);
    context_destroy(context);
}

UNIT_SUITE(timer, a_timer_is_work_and_is_never_early,
           an_earlier_timer_overtakes_and_cancelling_ends_the_work,
           a_timer_that_is_due_can_be_cancelled_and_freed,
           a_timer_with_no_delay_waits_for_a_later_turn,
           random_starts_moves_and_cancels_agree_with_a_model);
