#include "fixture.h"
#include "support.h"
#include "unit.h"

#include <errno.h>

static const struct group_settings unchecked;
static const struct group_settings checked = {.check = {.interval_ms = 1000, .rise = 2, .fall = 3}};

/* Each of `results` is + or -, and each of `states` is u or d for the state after it. */
static void expect_states(struct upstream *upstream, const char *results, const char *states)
{
    char seen[32] = "";

    for (size_t i = 0; results[i]; i++) {
        upstream_note_check(upstream, &checked.check, &upstream->address.ip,
                            results[i] == '+' ? (struct failure){0} : failure_of_server("busy"), 0);
        seen[i] = upstream_state(upstream, false)[0];
    }
    ck_assert_str_eq(seen, states);
}

static void attempt(struct upstream *upstream, const struct group_settings *settings, int error)
{
    upstream_note_attempt(upstream, &(struct balance_request){.settings = settings},
                          &upstream->address.ip, failure_of_connection(error));
}

static bool is_up(struct upstream *upstream, const char *host)
{
    union ip ip = ip_from_text(host);

    return upstream_host_is_up(upstream, &ip);
}

START_TEST(checks_fall_and_rise_at_their_counts)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    pass_first_checks(upstream);
    expect_states(upstream, "----++---", "uuddduuud");
    ck_assert_uint_eq(upstream->failures, 7);
    upstream_release(upstream);
}
END_TEST

START_TEST(result_that_agrees_with_the_state_ends_a_streak)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    pass_first_checks(upstream);
    expect_states(upstream, "--+--+---", "uuuuuuuud");
    expect_states(upstream, "+-+-++", "dddddu");
    upstream_release(upstream);
}
END_TEST

START_TEST(failed_session_takes_it_down_until_the_retry_time)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    take_down(upstream, NULL, 500);
    ck_assert_uint_eq(upstream->failures, 1);
    ck_assert(!upstream_is_available(upstream, &unchecked, 500 + RETRY_AFTER_MS - 1));
    ck_assert(upstream_is_available(upstream, &unchecked, 500 + RETRY_AFTER_MS));
    ck_assert_str_eq(upstream_state(upstream, false), "down");
    attempt(upstream, &unchecked, 0);
    ck_assert_str_eq(upstream_state(upstream, false), "up");
    ck_assert_uint_eq(upstream->failures, 1);
    upstream_release(upstream);
}
END_TEST

START_TEST(only_checks_raise_a_checked_upstream)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    pass_first_checks(upstream);
    attempt(upstream, &checked, -ECONNREFUSED);
    attempt(upstream, &checked, 0);
    ck_assert(!upstream_is_available(upstream, &checked, 2 * RETRY_AFTER_MS));
    expect_states(upstream, "++", "du");
    upstream_release(upstream);
}
END_TEST

START_TEST(name_is_due_when_the_first_of_its_addresses_is)
{
    static const char *const hosts[] = {"192.0.2.1", "192.0.2.2", "192.0.2.3"};
    struct upstream *upstream = upstream_from_text("db.example:80");

    resolve_to(upstream, "192.0.2.1 192.0.2.2 192.0.2.3");
    for (size_t first = 0; first < ARRAY_LENGTH(hosts); first++) {
        for (size_t i = 0; i < ARRAY_LENGTH(hosts); i++)
            take_down(upstream, hosts[i], i == first ? 100 : 200);
        ck_assert(!upstream_is_available(upstream, &unchecked, 100 + RETRY_AFTER_MS - 1));
        ck_assert(upstream_is_available(upstream, &unchecked, 100 + RETRY_AFTER_MS));
    }
    upstream_release(upstream);
}
END_TEST

START_TEST(trial_over_tcp_makes_others_wait_and_over_udp_counts_as_up)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");
    struct balance_request request = {.settings = &unchecked, .now_ms = RETRY_AFTER_MS};

    take_down(upstream, NULL, 0);
    upstream_begin_trial(upstream, upstream->hosts, &request);
    ck_assert(!upstream_is_available(upstream, &unchecked, 2 * RETRY_AFTER_MS - 1));
    request.udp = true;
    upstream_begin_trial(upstream, upstream->hosts, &request);
    ck_assert_str_eq(upstream_state(upstream, false), "up");
    upstream_release(upstream);
}
END_TEST

START_TEST(local_errors_blame_nobody)
{
    static const int errors[] = {EMFILE, ENFILE,     ENOMEM,   ENOBUFS,      ENOSPC,
                                 EAGAIN, EADDRINUSE, EMSGSIZE, EADDRNOTAVAIL};
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
        attempt(upstream, &unchecked, -errors[i]);
        ck_assert_msg(upstream->hosts_up == 1 && upstream->failures == 0, "errno %d", errors[i]);
    }
    upstream_release(upstream);
}
END_TEST

START_TEST(address_without_a_route_is_down_only_beside_one_that_is_up)
{
    struct upstream *upstream = upstream_from_text("db.example:80");
    struct balance_request request = {.settings = &checked};
    union ip v6 = ip_from_text("2001:db8::1");
    union ip v4 = ip_from_text("192.0.2.1");

    resolve_to(upstream, "192.0.2.1 2001:db8::1");
    upstream_note_check(upstream, &checked.check, &v6, failure_of_call(-ENETUNREACH), 0);
    for (unsigned i = 0; i < checked.check.fall; i++)
        upstream_note_check(upstream, &checked.check, &v4, failure_of_call(-ENETUNREACH), 0);
    upstream_note_attempt(upstream, &request, &v4, failure_of_call(-ENETUNREACH));
    ck_assert(is_up(upstream, "192.0.2.1") && !is_up(upstream, "2001:db8::1"));
    ck_assert_uint_eq(upstream->failures, 0);
    upstream_release(upstream);
}
END_TEST

START_TEST(refusal_at_one_port_leaves_a_range_up)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80-81");

    attempt(upstream, &unchecked, -ECONNREFUSED);
    ck_assert(upstream->hosts_up == 1 && upstream->failures == 1);
    attempt(upstream, &unchecked, -ETIMEDOUT);
    ck_assert(upstream->hosts_up == 0 && upstream->failures == 2);
    upstream_release(upstream);
}
END_TEST

START_TEST(tcp_failure_does_not_overrule_a_check_over_udp)
{
    static const struct group_settings over_udp = {.check.interval_ms = 1000, .udp = true};
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    attempt(upstream, &over_udp, -ECONNREFUSED);
    ck_assert_str_eq(upstream_state(upstream, false), "up");
    upstream_note_attempt(upstream, &(struct balance_request){.settings = &over_udp, .udp = true},
                          &upstream->address.ip, failure_of_call(-ECONNREFUSED));
    ck_assert_str_eq(upstream_state(upstream, false), "down");
    upstream_release(upstream);
}
END_TEST

START_TEST(disabling_hides_the_health_and_leaves_it)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");

    upstream_set_disabled(upstream, true);
    ck_assert(!upstream_is_available(upstream, &unchecked, 0));
    take_down(upstream, NULL, 0);
    ck_assert_str_eq(upstream_state(upstream, false), "disabled");
    upstream_set_disabled(upstream, false);
    ck_assert_str_eq(upstream_state(upstream, false), "down");
    upstream_release(upstream);
}
END_TEST

START_TEST(hosts_that_stay_keep_their_state_and_new_ones_are_up)
{
    struct upstream *upstream = upstream_from_text("db.example:80");

    ck_assert_str_eq(upstream_state(upstream, false), "unresolved");
    ck_assert(resolve_to(upstream, "192.0.2.1 192.0.2.2"));
    take_down(upstream, "192.0.2.2", 0);
    ck_assert(resolve_to(upstream, "192.0.2.2 192.0.2.3"));
    ck_assert(!is_up(upstream, "192.0.2.1") && !is_up(upstream, "192.0.2.2"));
    ck_assert(is_up(upstream, "192.0.2.3"));

    /* A result for an address that has gone falls on no other. */
    take_down(upstream, "192.0.2.1", 0);
    ck_assert_uint_eq(upstream->hosts_up, 1);
    ck_assert(resolve_to(upstream, "192.0.2.2"));
    ck_assert_str_eq(upstream_state(upstream, false), "down");
    ck_assert(resolve_to(upstream, "192.0.2.1"));
    ck_assert(resolve_to(upstream, "192.0.2.2"));
    ck_assert_str_eq(upstream_state(upstream, false), "up");
    upstream_release(upstream);
}
END_TEST

START_TEST(epoch_moves_with_a_change_and_not_with_the_order_of_an_answer)
{
    struct upstream *upstream = upstream_from_text("db.example:80");

    resolve_to(upstream, "192.0.2.1 2001:db8::1 192.0.2.2");
    unsigned epoch = upstream->epoch;
    ck_assert(!resolve_to(upstream, "2001:db8::1 192.0.2.2 192.0.2.1 192.0.2.2"));
    ck_assert(upstream->epoch == epoch && upstream->host_count == 3);
    take_down(upstream, "192.0.2.1", 0);
    ck_assert_uint_ne(upstream->epoch, epoch);
    upstream_release(upstream);
}
END_TEST

START_TEST(inherited_hosts_bring_their_streak_and_retry_time)
{
    struct upstream *upstream = upstream_from_text("192.0.2.1:80");
    struct host host = {.ip = upstream->address.ip, .down = true, .streak = 1, .retry_ms = 77};

    upstream_inherit_hosts(upstream, &host, 1);
    ck_assert(!upstream_is_available(upstream, &unchecked, 76));
    ck_assert(upstream_is_available(upstream, &unchecked, 77));
    expect_states(upstream, "+", "u");
    upstream_release(upstream);
}
END_TEST

UNIT_SUITE(health, checks_fall_and_rise_at_their_counts,
           result_that_agrees_with_the_state_ends_a_streak,
           failed_session_takes_it_down_until_the_retry_time, only_checks_raise_a_checked_upstream,
           name_is_due_when_the_first_of_its_addresses_is,
           trial_over_tcp_makes_others_wait_and_over_udp_counts_as_up, local_errors_blame_nobody,
           address_without_a_route_is_down_only_beside_one_that_is_up,
           refusal_at_one_port_leaves_a_range_up, tcp_failure_does_not_overrule_a_check_over_udp,
           disabling_hides_the_health_and_leaves_it,
           hosts_that_stay_keep_their_state_and_new_ones_are_up,
           epoch_moves_with_a_change_and_not_with_the_order_of_an_answer,
           inherited_hosts_bring_their_streak_and_retry_time);
