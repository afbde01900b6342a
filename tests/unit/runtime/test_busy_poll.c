#include "unit.h"

#include "base/macros.h"
#include "runtime/busy_poll.h"

#include <limits.h>

static unsigned polls;

/* Finds something at the poll that has this number. */
static bool poll_until(void *number)
{
    return ++polls == *(unsigned *)number;
}

static bool wait_for_poll(struct busy_poll *busy_poll, unsigned number)
{
    polls = 0;
    return busy_poll_wait(busy_poll, poll_until, &number);
}

START_TEST(an_event_that_waits_already_says_nothing_about_polling)
{
    struct busy_poll busy_poll = {.misses = 3};

    ck_assert(wait_for_poll(&busy_poll, 1));
    ck_assert_uint_eq(polls, 1);
    ck_assert_uint_eq(busy_poll.misses, 3);
}

START_TEST(each_miss_doubles_the_waits_until_the_next_try)
{
    static const unsigned gaps[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 256};
    struct busy_poll busy_poll = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(gaps); i++) {
        unsigned waits = 1;
        ck_assert(!wait_for_poll(&busy_poll, UINT_MAX));
        ck_assert_uint_ge(polls, 2);
        for (; busy_poll.skips > 0; waits++) {
            ck_assert(!wait_for_poll(&busy_poll, 1));
            ck_assert_uint_eq(polls, 0);
        }
        ck_assert_uint_eq(waits, gaps[i]);
    }
}

START_TEST(only_a_run_of_hits_ends_the_back_off)
{
    struct busy_poll busy_poll = {.misses = 5};

    for (unsigned i = 0; i < 32; i++) {
        ck_assert_uint_eq(busy_poll.misses, 5);
        ck_assert(wait_for_poll(&busy_poll, 2));
    }
    ck_assert_uint_eq(busy_poll.misses, 0);
    ck_assert_uint_eq(busy_poll.skips, 0);
}

START_TEST(quick_replies_to_rare_requests_do_not_keep_it_polling)
{
    struct busy_poll busy_poll = {0};
    unsigned in_vain = 0;

    for (unsigned request = 0; request < 1000; request++) {
        wait_for_poll(&busy_poll, UINT_MAX);
        in_vain += polls > 0;
        wait_for_poll(&busy_poll, 2);
    }
    ck_assert_uint_le(in_vain, 20);
}

UNIT_SUITE(busy_poll, an_event_that_waits_already_says_nothing_about_polling,
           each_miss_doubles_the_waits_until_the_next_try, only_a_run_of_hits_ends_the_back_off,
           quick_replies_to_rare_requests_do_not_keep_it_polling);
