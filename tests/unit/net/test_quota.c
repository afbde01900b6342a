#include "support.h"
#include "unit.h"

#include "net/quota.h"
#include "net/system_limits.h"

#include <stdlib.h>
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
    long open = (long)open_descriptors();
    long hard = (long)set_soft_limit(64).rlim_max;

    for (size_t i = 0; i < ARRAY_LENGTH(cases) && cases[i].limit <= hard; i++) {
        set_soft_limit((rlim_t)cases[i].limit);
        ck_assert_int_eq(descriptors_capacity(), cases[i].limit - open - cases[i].reserve);
    }
}
END_TEST

START_TEST(soft_limit_is_raised_to_the_hard_one)
{
    unsigned open = open_descriptors();
    struct rlimit limit = set_soft_limit(64);

    descriptors_raise_limit();
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_uint_eq(limit.rlim_cur, limit.rlim_max);
    ck_assert_uint_eq(open_descriptors(), open);
}
END_TEST

#define FDS RESOURCE_DESCRIPTORS

static struct quotas quotas;
static struct share shares[8];

static void begin(long capacity)
{
    quotas = (struct quotas){.of[FDS].capacity = capacity};
    for (size_t i = 0; i < ARRAY_LENGTH(shares); i++)
        shares[i] = (struct share){.quotas = &quotas};
}

static void *take_all(void *share)
{
    while (share_take(share, FDS, 2))
        continue;
    return NULL;
}

START_TEST(sole_holder_takes_all_or_nothing_down_to_the_last)
{
    begin(101);
    quotas.sole = shares;
    take_all(shares);
    ck_assert_int_eq(quota_left(&quotas, FDS), 1);
    ck_assert(share_take(shares, FDS, 1));
    ck_assert(!share_take(shares, FDS, 1));
    share_give(shares, FDS, 101);
    ck_assert_int_eq(quota_left(&quotas, FDS), 101);
}
END_TEST

START_TEST(each_greedy_holder_leaves_some_for_the_next)
{
    static const long held[] = {15360, 514, 256, 128, 64, 32, 16, 8};

    begin(16384);
    for (size_t i = 0; i < ARRAY_LENGTH(held); i++) {
        take_all(&shares[i]);
        ck_assert_int_eq(shares[i].held[FDS], held[i]);
    }
}
END_TEST

START_TEST(holders_that_keep_asking_end_up_equal)
{
    begin(3100);
    take_all(&shares[0]);
    for (int i = 0; i < 3100; i++) {
        share_give(&shares[0], FDS, 2);
        take_all(&shares[0]);
        take_all(&shares[1]);
    }
    ck_assert_int_le(labs(shares[0].held[FDS] - shares[1].held[FDS]), 60);
}
END_TEST

START_TEST(reserve_goes_to_holders_that_have_next_to_nothing)
{
    begin(1000);
    quotas.sole = shares;
    take_all(shares);
    ck_assert(!share_take(&shares[1], FDS, 1));
    ck_assert(share_take_reserved(&shares[1], FDS) && share_take_reserved(&shares[1], FDS));
    ck_assert(!share_take_reserved(&shares[1], FDS));
    ck_assert(share_take_reserved(&shares[2], FDS) && share_take_reserved(&shares[3], FDS));
    ck_assert(!share_take_reserved(&shares[4], FDS));
}
END_TEST

START_TEST(overdrawn_quota_grants_only_a_request_for_none)
{
    begin(3);
    share_give(shares, FDS, -10);
    ck_assert(share_take(shares, FDS, 0));
    ck_assert(!share_take(&shares[1], FDS, 1) && !share_take_reserved(&shares[1], FDS));
    ck_assert_int_eq(quota_left(&quotas, FDS), -7);
}
END_TEST

START_TEST(threads_together_take_no_more_than_there_is)
{
    pthread_t threads[4];

    begin(200001);
    quotas.sole = shares;
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        threads[i] = thread_start(take_all, shares);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        thread_join(threads[i]);
    ck_assert_int_eq(shares->held[FDS], 200000);
    ck_assert_int_eq(quota_left(&quotas, FDS), 1);
}
END_TEST

START_TEST(owners_take_turns_and_urgent_items_go_first_in_theirs)
{
    static const unsigned order[] = {2, 3, 0, 5, 1};
    struct fair_queue queue;
    struct fair_owner owners[2];
    struct list items[6];

    fair_queue_init(&queue);
    for (unsigned i = 0; i < ARRAY_LENGTH(items); i++) {
        if (i % 3 == 0)
            fair_owner_init(&owners[i / 3]);
        fair_queue_add(&queue, &owners[i / 3], &items[i], i == 2);
    }
    fair_queue_remove(&owners[1], &items[4]);
    for (size_t i = 0; i < ARRAY_LENGTH(order); i++)
        ck_assert_ptr_eq(fair_owner_take(fair_queue_next(&queue)), &items[order[i]]);
    ck_assert_ptr_null(fair_queue_next(&queue));
}
END_TEST

UNIT_SUITE(quota, capacity_is_the_limit_less_what_is_open_and_a_reserve,
           soft_limit_is_raised_to_the_hard_one, sole_holder_takes_all_or_nothing_down_to_the_last,
           each_greedy_holder_leaves_some_for_the_next, holders_that_keep_asking_end_up_equal,
           reserve_goes_to_holders_that_have_next_to_nothing,
           overdrawn_quota_grants_only_a_request_for_none,
           threads_together_take_no_more_than_there_is,
           owners_take_turns_and_urgent_items_go_first_in_theirs);
