#include "fixture.h"
#include "support.h"
#include "unit.h"

#include "upstream/balancer.h"
#include "upstream/order.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    CLIENTS = 4000
};

/* The members go by the letters a, b, c and so on. */
static struct member members[BOUND_UPSTREAMS];
static size_t member_count;
static struct group_settings settings;
static union ip client;
static struct balance_request request = {.settings = &settings, .client = &client};

static struct upstream *add_address(const char *text, unsigned weight)
{
    members[member_count] = (struct member){.upstream = upstream_from_text(text), .weight = weight};
    return members[member_count++].upstream;
}

static struct upstream *add(unsigned weight)
{
    char text[32];

    snprintf(text, sizeof text, "192.0.2.1:%zu", 1000 + member_count);
    return add_address(text, weight);
}

static struct upstream *add_backup(void)
{
    struct upstream *upstream = add(1);

    members[member_count - 1].backup = true;
    return upstream;
}

static struct upstream *add_name(const char *hosts)
{
    struct upstream *upstream = add_address("db.example:80", 1);

    resolve_to(upstream, hosts);
    return upstream;
}

static void release_members(void)
{
    while (member_count > 0)
        upstream_release(members[--member_count].upstream);
}

static void become_client(unsigned number)
{
    client = (union ip){.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(0x0a000000 + number)}}};
}

/* The index of the member, or `member_count` for none. */
static size_t index_of(const struct upstream *chosen)
{
    size_t index = 0;

    while (index < member_count && members[index].upstream != chosen)
        index++;
    return index;
}

static size_t choose(struct tried *tried)
{
    struct upstream *chosen = balancer_choose(members, member_count, &request, tried);

    upstream_leave(chosen);
    return index_of(chosen);
}

/* The first choices of as many sessions as there are letters. The sessions stay. */
static void expect_choices(const char *expected)
{
    char letters[64] = "";

    for (size_t i = 0; expected[i]; i++) {
        size_t index = choose(&(struct tried){0});
        ck_assert_uint_lt(index, member_count);
        members[index].upstream->sessions++;
        letters[i] = (char)('a' + index);
    }
    ck_assert_str_eq(letters, expected);
}

/* All the choices of one session. */
static void expect_attempts(const char *expected)
{
    struct tried tried = {0};
    char letters[64] = "";

    for (size_t i = 0, index; i <= member_count && (index = choose(&tried)) < member_count; i++)
        letters[i] = (char)('a' + index);
    ck_assert_str_eq(letters, expected);
}

static void expect_order(struct upstream *upstream, unsigned max, const char *expected)
{
    union ip addresses[ANSWER_ADDRESSES_MAX];
    char text[512] = "";
    char *end = text;

    for (unsigned i = 0, count = upstream_order(upstream, &request, addresses, max); i < count; i++)
        end += sprintf(end, "%s%s", i > 0 ? " " : "", ip_format(&addresses[i]).text);
    ck_assert_str_eq(text, expected);
}

START_TEST(round_robin_spreads_a_heavy_member_over_the_cycle)
{
    add(5);
    add(1);
    add(1);
    expect_choices("aabacaa");
    expect_choices("aabacaa");
    release_members();
}
END_TEST

START_TEST(each_cycle_of_round_robin_gives_every_member_its_weight)
{
    unsigned total = 0;

    while (member_count < 20) {
        unsigned weight = 1 + random_below(10);
        add(weight);
        total += weight;
    }
    for (unsigned cycle = 0; cycle < 3; cycle++) {
        unsigned shares[BOUND_UPSTREAMS] = {0};
        for (unsigned i = 0; i < total; i++)
            shares[choose(&(struct tried){0})]++;
        for (size_t i = 0; i < member_count; i++)
            ck_assert_uint_eq(shares[i], members[i].weight);
    }
    release_members();
}
END_TEST

START_TEST(member_that_returns_gets_no_burst)
{
    struct upstream *first = add(1);

    add(1);
    add(1);
    upstream_set_disabled(first, true);
    expect_choices("bcbcbcbc");
    upstream_set_disabled(first, false);
    expect_choices("abcabc");
    release_members();
}
END_TEST

START_TEST(least_sessions_fills_the_emptiest_and_then_takes_turns)
{
    settings.balance = CONFIG_BALANCE_LEAST_SESSIONS;
    add(1)->sessions = 3;
    add(1);
    expect_choices("bbb");
    expect_choices("abba");
    release_members();
}
END_TEST

START_TEST(least_sessions_counts_sessions_per_weight)
{
    settings.balance = CONFIG_BALANCE_LEAST_SESSIONS;
    add(1)->sessions = 2;
    add(4)->sessions = 3;
    expect_choices("bbbbb");
    members[1].upstream->sessions++;
    expect_choices("a");
    release_members();
}
END_TEST

START_TEST(source_hash_moves_only_the_clients_of_a_lost_member)
{
    size_t before[CLIENTS];
    unsigned moved_to[4] = {0};

    settings.balance = CONFIG_BALANCE_SOURCE_HASH;
    while (member_count < ARRAY_LENGTH(moved_to))
        add(1);
    for (unsigned i = 0; i < CLIENTS; i++) {
        become_client(i);
        before[i] = choose(&(struct tried){0});
    }
    take_down(members[0].upstream, NULL, 0);
    for (unsigned i = 0; i < CLIENTS; i++) {
        become_client(i);
        ip_set_port(&client, (uint16_t)(1 + i));
        size_t after = choose(&(struct tried){0});
        if (before[i] == 0)
            moved_to[after]++;
        else
            ck_assert_uint_eq(after, before[i]);
    }
    ck_assert_uint_eq(moved_to[0], 0);
    for (size_t i = 1; i < member_count; i++)
        ck_assert_double_eq_tol(moved_to[i], CLIENTS / 12.0, CLIENTS / 50.0);
    release_members();
}
END_TEST

START_TEST(source_hash_follows_the_weights_and_not_the_order)
{
    unsigned light = 0;

    settings.balance = CONFIG_BALANCE_SOURCE_HASH;
    add(1);
    add(3);
    struct member reversed[] = {members[1], members[0]};
    for (unsigned i = 0; i < CLIENTS; i++) {
        become_client(i);
        size_t index = choose(&(struct tried){0});
        ck_assert_ptr_eq(balancer_choose(reversed, 2, &request, &(struct tried){0}),
                         members[index].upstream);
        light += index == 0;
    }
    ck_assert_double_eq_tol(light, CLIENTS / 4.0, CLIENTS / 40.0);
    release_members();
}
END_TEST

/* Machines of any architecture, with the list in any order, must agree on these. */
START_TEST(source_hash_makes_the_same_choices_on_every_machine)
{
    static const char expected[] = "dbbdbddbddaaddbdbbbbadbbddbbbdabdbadbbdbbdbdbaddbddddaddcdba";
    static const unsigned weights[] = {3, 7, 1, 5};

    settings.balance = CONFIG_BALANCE_SOURCE_HASH;
    for (size_t i = 0; i < ARRAY_LENGTH(weights); i++)
        add(weights[i]);
    for (size_t first = 0; first < member_count; first++) {
        struct member rotated[ARRAY_LENGTH(weights)];
        char letters[sizeof expected] = "";

        for (size_t i = 0; i < member_count; i++)
            rotated[i] = members[(first + i) % member_count];
        for (unsigned i = 0; expected[i]; i++) {
            become_client(i);
            size_t index =
                index_of(balancer_choose(rotated, member_count, &request, &(struct tried){0}));
            letters[i] = (char)('a' + index);
        }
        ck_assert_str_eq(letters, expected);
    }
    release_members();
}
END_TEST

START_TEST(backups_serve_only_while_no_primary_is_available)
{
    add_backup();
    add_backup();
    struct upstream *primary = add(1);

    expect_choices("ccc");
    take_down(primary, NULL, 0);
    request.now_ms = RETRY_AFTER_MS - 1;
    expect_choices("abab");
    request.now_ms++;
    expect_choices("c");
    release_members();
}
END_TEST

START_TEST(session_goes_through_the_ranks_in_order)
{
    take_down(add_backup(), NULL, 0);
    take_down(add(1), NULL, 0);
    add_backup();
    add(1);
    expect_attempts("dcba");
    release_members();
}
END_TEST

START_TEST(disabled_and_unresolved_members_are_never_tried)
{
    upstream_set_disabled(add(1), true);
    struct upstream *named = add_address("db.example:80", 1);

    expect_attempts("");
    resolve_to(named, "192.0.2.1");
    expect_attempts("b");
    release_members();
}
END_TEST

START_TEST(session_tries_each_member_of_the_largest_group_once)
{
    while (member_count < BOUND_UPSTREAMS)
        add(1 + (unsigned)member_count % 3);
    become_client(1);
    for (settings.balance = 0; config_balance_names[settings.balance]; settings.balance++) {
        struct tried tried = {0};
        bool seen[BOUND_UPSTREAMS] = {0};
        for (size_t i = 0; i < member_count; i++) {
            size_t index = choose(&tried);
            ck_assert(index < member_count && !seen[index]);
            seen[index] = true;
        }
        ck_assert_uint_eq(choose(&tried), member_count);
    }
    release_members();
}
END_TEST

START_TEST(addresses_alternate_families_and_take_turns)
{
    struct upstream *named = add_name("192.0.2.3 192.0.2.1 2001:db8::2 192.0.2.2 2001:db8::1");

    expect_order(named, 8,
                 "[2001:db8::1]:80 192.0.2.1:80 [2001:db8::2]:80 192.0.2.2:80 192.0.2.3:80");
    expect_order(named, 3, "[2001:db8::2]:80 192.0.2.2:80 [2001:db8::1]:80");
    expect_order(named, 2, "[2001:db8::1]:80 192.0.2.3:80");
    release_members();
}
END_TEST

START_TEST(address_that_is_down_comes_last_but_for_one_trial)
{
    struct upstream *named = add_name("192.0.2.1 192.0.2.2");

    take_down(named, "192.0.2.1", 0);
    request.now_ms = RETRY_AFTER_MS - 1;
    expect_order(named, 8, "192.0.2.2:80 192.0.2.1:80");
    request.now_ms++;
    expect_order(named, 8, "192.0.2.1:80 192.0.2.2:80");
    expect_order(named, 8, "192.0.2.2:80 192.0.2.1:80");
    release_members();
}
END_TEST

START_TEST(session_takes_at_most_one_address_on_trial)
{
    struct upstream *named = add_name("192.0.2.1 192.0.2.2 192.0.2.3");

    take_down(named, "192.0.2.1", 0);
    take_down(named, "192.0.2.2", 0);
    request.now_ms = RETRY_AFTER_MS;
    expect_order(named, 8, "192.0.2.1:80 192.0.2.3:80 192.0.2.2:80");
    expect_order(named, 8, "192.0.2.2:80 192.0.2.3:80 192.0.2.1:80");
    expect_order(named, 1, "192.0.2.3:80");
    release_members();
}
END_TEST

START_TEST(checked_address_gets_no_trial)
{
    struct upstream *named = add_name("192.0.2.1 192.0.2.2");

    pass_first_checks(named);
    settings.check.interval_ms = 1000;
    take_down(named, "192.0.2.1", 0);
    request.now_ms = RETRY_AFTER_MS;
    expect_order(named, 8, "192.0.2.2:80 192.0.2.1:80");
    release_members();
}
END_TEST

START_TEST(source_hash_keeps_a_client_at_its_address_while_that_stays)
{
    struct upstream *named = add_name("192.0.2.1 192.0.2.2 192.0.2.3");
    union ip lost = ip_from_text("192.0.2.1");
    union ip before[300];
    unsigned moved = 0;

    settings.balance = CONFIG_BALANCE_SOURCE_HASH;
    for (unsigned i = 0; i < ARRAY_LENGTH(before); i++) {
        become_client(i);
        ck_assert_uint_eq(upstream_order(named, &request, &before[i], 1), 1);
    }
    resolve_to(named, "192.0.2.3 192.0.2.2");
    for (unsigned i = 0; i < ARRAY_LENGTH(before); i++) {
        become_client(i);
        if (ip_same_host(&before[i], &lost))
            moved++;
        else
            expect_order(named, 1, ip_format(&before[i]).text);
    }
    ck_assert_double_eq_tol(moved, 100, 30);
    release_members();
}
END_TEST

START_TEST(port_offset_applies_to_ranges_only)
{
    struct upstream *named = add_address("db.example:80-89", 1);

    resolve_to(named, "192.0.2.1 2001:db8::1");
    request.port_offset = 9;
    expect_order(named, 8, "[2001:db8::1]:89 192.0.2.1:89");
    expect_order(add_address("192.0.2.1:80-89", 1), 8, "192.0.2.1:89");
    expect_order(add_address("192.0.2.1:80", 1), 8, "192.0.2.1:80");
    release_members();
}
END_TEST

START_TEST(slow_start_raises_the_weight_evenly)
{
    settings = (struct group_settings){.slow_start_ms = 1000};
    add(1)->up_since_ms = 1000;
    add(1)->up_since_ms = 5000;
    for (unsigned percent = 0; percent <= 150; percent += 25) {
        unsigned counts[2] = {0};

        request.now_ms = 5000 + 10 * percent;
        for (unsigned i = 0; i < 100 + MIN(MAX(percent, 1), 100); i++)
            counts[choose(&(struct tried){0})]++;
        ck_assert_uint_eq(counts[0], 100);
    }
    release_members();
}
END_TEST

UNIT_SUITE(
    balancing, slow_start_raises_the_weight_evenly,
    round_robin_spreads_a_heavy_member_over_the_cycle,
    each_cycle_of_round_robin_gives_every_member_its_weight, member_that_returns_gets_no_burst,
    least_sessions_fills_the_emptiest_and_then_takes_turns,
    least_sessions_counts_sessions_per_weight, source_hash_moves_only_the_clients_of_a_lost_member,
    source_hash_follows_the_weights_and_not_the_order,
    source_hash_makes_the_same_choices_on_every_machine,
    backups_serve_only_while_no_primary_is_available, session_goes_through_the_ranks_in_order,
    disabled_and_unresolved_members_are_never_tried,
    session_tries_each_member_of_the_largest_group_once,
    addresses_alternate_families_and_take_turns, address_that_is_down_comes_last_but_for_one_trial,
    session_takes_at_most_one_address_on_trial, checked_address_gets_no_trial,
    source_hash_keeps_a_client_at_its_address_while_that_stays, port_offset_applies_to_ranges_only);
