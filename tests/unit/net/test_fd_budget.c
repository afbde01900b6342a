#include "support.h"
#include "unit.h"

#include "net/fd_budget.h"

#include <sys/resource.h>

static struct rlimit set_soft_limit(rlim_t soft)
{
    struct rlimit limit;

    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = soft;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    return limit;
}

START_TEST(capacity_is_the_limit_less_what_is_open_and_a_reserve)
{
    static const struct {
        long limit;
        long reserve;
    } cases[] = {{64, 8}, {1024, 64}, {4096, 128}};
    long open = open_descriptors();
    long hard = (long)set_soft_limit(64).rlim_max;

    for (size_t i = 0; i < ARRAY_LENGTH(cases) && cases[i].limit <= hard; i++) {
        struct fd_budget budget;
        set_soft_limit((rlim_t)cases[i].limit);
        fd_budget_init(&budget);
        ck_assert_int_eq(budget.capacity, cases[i].limit - open - cases[i].reserve);
        ck_assert_int_eq(budget.left, budget.capacity);
    }
}
END_TEST

START_TEST(soft_limit_is_raised_to_the_hard_one)
{
    unsigned open = open_descriptors();
    struct rlimit limit = set_soft_limit(64);

    fd_budget_raise_limit();
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_uint_eq(limit.rlim_cur, limit.rlim_max);
    ck_assert_uint_eq(open_descriptors(), open);
}
END_TEST

START_TEST(take_is_all_or_nothing_down_to_the_last_descriptor)
{
    struct fd_budget budget = {3, 3};

    ck_assert(fd_budget_take(&budget, 2));
    ck_assert(!fd_budget_take(&budget, 2));
    ck_assert(fd_budget_take(&budget, 1));
    ck_assert(!fd_budget_take(&budget, 1));
    fd_budget_give(&budget, 3);
    ck_assert_int_eq(budget.left, 3);
}
END_TEST

START_TEST(reserve_lends_four_which_sessions_cannot_take)
{
    struct fd_budget budget = {1, 1};

    for (unsigned i = 0; i < 1 + 4; i++)
        ck_assert(fd_budget_take_reserved(&budget));
    ck_assert(!fd_budget_take_reserved(&budget));
    fd_budget_give(&budget, 4);
    ck_assert(!fd_budget_take(&budget, 1));
    fd_budget_give(&budget, 1);
    ck_assert(fd_budget_take(&budget, 1));
}
END_TEST

START_TEST(overdrawn_budget_grants_only_a_request_for_none)
{
    struct fd_budget budget = {3, 3};

    fd_budget_give(&budget, -10);
    ck_assert(fd_budget_take(&budget, 0));
    ck_assert(!fd_budget_take(&budget, 1) && !fd_budget_take_reserved(&budget));
    ck_assert_int_eq(budget.left, -7);
}
END_TEST

static atomic_long taken;

static void *take_all(void *budget)
{
    long count = 0;

    while (fd_budget_take(budget, 2))
        count += 2;
    taken += count;
    return NULL;
}

START_TEST(threads_together_take_no_more_than_there_is)
{
    struct fd_budget budget = {200001, 200001};
    pthread_t threads[4];

    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        threads[i] = thread_start(take_all, &budget);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        thread_join(threads[i]);
    ck_assert_int_eq(taken, budget.capacity - 1);
    ck_assert_int_eq(budget.left, 1);
}
END_TEST

UNIT_SUITE(fd_budget, capacity_is_the_limit_less_what_is_open_and_a_reserve,
           soft_limit_is_raised_to_the_hard_one, take_is_all_or_nothing_down_to_the_last_descriptor,
           reserve_lends_four_which_sessions_cannot_take,
           overdrawn_budget_grants_only_a_request_for_none,
           threads_together_take_no_more_than_there_is);
