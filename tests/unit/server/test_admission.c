#include "support.h"
#include "unit.h"

#include "server/admission.h"

#define ECHOING "protocol = [\"tcp\", \"udp\"]; echo = true;"
#define FORWARD "protocol = [\"tcp\", \"udp\"]; forward = \"192.0.2.200:80\";"
#define CLIENT "192.0.2.1"
#define OTHER "192.0.2.2"

enum {
    BUDGET = 20,
    NOW_MS = 5000,
    IDLE_SOURCES_MAX = 65536,
};

static struct server_shared shared;
static struct lane_state here = {.shared = &shared};
static struct endpoint *endpoint;

static struct {
    struct admission admission;
    enum protocol protocol;
} sessions[2 * BUDGET];
static size_t session_count;

/* Again, it is a reload. */
static void configure(struct lane *lane, const char *keys)
{
    struct endpoint_config *config = endpoint_config_from_keys("%s", keys);
    struct endpoint *previous = endpoint;

    log_set_level(LOG_LEVEL_ERROR);
    if (!previous)
        ck_assert(server_shared_init(&shared, 1, NULL));
    shared.quotas.of[RESOURCE_DESCRIPTORS].capacity = BUDGET;
    here.lane = lane;
    endpoint = endpoint_create(config, previous, &shared);
    shared.quotas.sole = endpoint->core->share;
    ck_assert_ptr_nonnull(endpoint);
    endpoint_release(previous);
    endpoint_config_release(config);
}

static struct admission *next_admission(enum protocol protocol)
{
    sessions[session_count].admission = (struct admission){.core = endpoint->core};
    sessions[session_count].protocol = protocol;
    return &sessions[session_count].admission;
}

static bool try_to_enter(enum protocol protocol, const char *peer, const char *client)
{
    union ip peer_ip = ip_from_text(peer);
    union ip client_ip = ip_from_text(client ? client : peer);
    bool admitted = admission_enter(&here, &here, endpoint, next_admission(protocol), protocol,
                                    &peer_ip, client ? &client_ip : NULL);

    session_count += admitted;
    return admitted;
}

static void admit(enum protocol protocol, const char *client)
{
    ck_assert_msg(try_to_enter(protocol, client, client), "%s is refused", client);
}

/* It must be counted under this reason alone, and leave nothing taken. */
static void refuse(enum protocol protocol, const char *client, enum refusal reason)
{
    struct counters expected[PROTOCOL_COUNT] = {0};
    long left = quota_left(&shared.quotas, RESOURCE_DESCRIPTORS);
    unsigned references = endpoint->core->references;

    for (enum protocol each = 0; each < PROTOCOL_COUNT; each++)
        stats_sum(endpoint->core->stats, each, &expected[each]);
    counter_add(&expected[protocol].refused[reason], 1);
    ck_assert_msg(!try_to_enter(protocol, client, client), "%s is admitted", client);
    for (enum protocol each = 0; each < PROTOCOL_COUNT; each++)
        for (enum refusal refusal = 0; refusal < REFUSAL_COUNT; refusal++)
            ck_assert_msg(stats_counters(endpoint->core->stats, 0, each)->refused[refusal] ==
                              expected[each].refused[refusal],
                          "%s %s is miscounted", protocol_names[each], refusal_names[refusal]);
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), left);
    ck_assert_uint_eq(endpoint->core->references, references);
    ck_assert_uint_eq(stats_sessions(endpoint->core->stats), session_count);
    ck_assert_uint_eq(here.load, session_count);
}

static void leave_last(void)
{
    session_count--;
    admission_leave(&here, &sessions[session_count].admission, sessions[session_count].protocol);
}

static void end(void)
{
    while (session_count > 0)
        leave_last();
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), BUDGET);
    ck_assert_uint_eq(here.load, 0);
    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        ck_assert_uint_eq(endpoint->core->stats->sessions[protocol], 0);
    ck_assert_uint_eq(endpoint->core->references, 1);
    endpoint_release(endpoint);
    endpoint = NULL;
}

LANE_TEST(deny_wins_over_allow_and_allow_keeps_the_rest_out)
{
    configure(lane, ECHOING "allow = [\"192.0.2.0/24\"]; deny = [\"" OTHER "\"];");
    admit(PROTOCOL_TCP, CLIENT);
    refuse(PROTOCOL_TCP, OTHER, REFUSAL_DENIED);
    refuse(PROTOCOL_UDP, "198.51.100.1", REFUSAL_DENIED);
    refuse(PROTOCOL_UDP, "2001:db8::1", REFUSAL_DENIED);
    configure(lane, ECHOING "deny = [\"" OTHER "\"];");
    admit(PROTOCOL_UDP, "198.51.100.1");
    refuse(PROTOCOL_UDP, OTHER, REFUSAL_DENIED);
    end();
}

LANE_TEST(accept_proxy_goes_by_the_peer_and_the_rules_by_the_client)
{
    configure(lane, ECHOING "accept_proxy = [\"" OTHER "\"]; allow = [\"" CLIENT "\"];");
    refuse(PROTOCOL_TCP, CLIENT, REFUSAL_UNTRUSTED);
    refuse(PROTOCOL_UDP, OTHER, REFUSAL_DENIED);
    ck_assert(try_to_enter(PROTOCOL_UDP, OTHER, CLIENT));
    end();
}

LANE_TEST(client_that_a_header_names_is_screened_later)
{
    union ip client = ip_from_text(CLIENT);

    configure(lane, ECHOING "accept_proxy = [\"" OTHER "\"]; max_sessions_per_source = 1;");
    for (unsigned i = 0; i < 3; i++)
        ck_assert(try_to_enter(PROTOCOL_TCP, OTHER, NULL));
    ck_assert(
        admission_screen(&here, endpoint->config, &sessions[2].admission, PROTOCOL_TCP, &client));
    ck_assert(
        !admission_screen(&here, endpoint->config, &sessions[1].admission, PROTOCOL_TCP, &client));
    ck_assert_uint_eq(
        stats_counters(endpoint->core->stats, 0, PROTOCOL_TCP)->refused[REFUSAL_SOURCE_SESSIONS],
        1);
    leave_last();
    leave_last();
    ck_assert(
        admission_screen(&here, endpoint->config, &sessions[0].admission, PROTOCOL_TCP, &client));
    end();
}

LANE_TEST(max_sessions_counts_both_protocols)
{
    configure(lane, FORWARD "max_sessions = 3;");
    admit(PROTOCOL_TCP, CLIENT);
    admit(PROTOCOL_UDP, CLIENT);
    admit(PROTOCOL_TCP, CLIENT);
    refuse(PROTOCOL_TCP, OTHER, REFUSAL_MAX_SESSIONS);
    refuse(PROTOCOL_UDP, OTHER, REFUSAL_MAX_SESSIONS);
    leave_last();
    admit(PROTOCOL_UDP, OTHER);
    end();
}

LANE_TEST(session_takes_a_descriptor_for_each_socket)
{
    configure(lane, ECHOING);
    admit(PROTOCOL_UDP, CLIENT);
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), BUDGET);
    admit(PROTOCOL_TCP, CLIENT);
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), BUDGET - 1);
    configure(lane, FORWARD);
    admit(PROTOCOL_UDP, CLIENT);
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), BUDGET - 2);
    admit(PROTOCOL_TCP, CLIENT);
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), BUDGET - 4);
    end();
}

LANE_TEST(last_descriptor_serves_udp_but_not_tcp)
{
    configure(lane, FORWARD);
    quota_charge(&shared.quotas, RESOURCE_DESCRIPTORS, BUDGET - 1);
    refuse(PROTOCOL_TCP, CLIENT, REFUSAL_DESCRIPTORS);
    admit(PROTOCOL_UDP, CLIENT);
    refuse(PROTOCOL_UDP, CLIENT, REFUSAL_DESCRIPTORS);
    quota_charge(&shared.quotas, RESOURCE_DESCRIPTORS, 1 - BUDGET);
    end();
}

LANE_TEST(udp_echo_is_capped_by_the_budget_unless_max_sessions_is_set)
{
    configure(lane, ECHOING);
    while (session_count < BUDGET)
        admit(PROTOCOL_UDP, CLIENT);
    refuse(PROTOCOL_UDP, CLIENT, REFUSAL_DESCRIPTORS);
    configure(lane, ECHOING "max_sessions = 100;");
    admit(PROTOCOL_UDP, CLIENT);
    end();
}

LANE_TEST(source_is_capped_across_protocols_and_reloads)
{
    configure(lane, ECHOING "max_sessions_per_source = 2;");
    admit(PROTOCOL_TCP, CLIENT);
    admit(PROTOCOL_UDP, CLIENT);
    configure(lane, FORWARD "max_sessions_per_source = 2;");
    refuse(PROTOCOL_TCP, CLIENT, REFUSAL_SOURCE_SESSIONS);
    leave_last();
    admit(PROTOCOL_TCP, CLIENT);
    admit(PROTOCOL_TCP, OTHER);
    end();
}

LANE_TEST(ipv6_source_is_a_slash_64)
{
    configure(lane, ECHOING "max_sessions_per_source = 1;");
    admit(PROTOCOL_TCP, "2001:db8::1");
    refuse(PROTOCOL_TCP, "2001:db8::8000:0:0:2", REFUSAL_SOURCE_SESSIONS);
    admit(PROTOCOL_TCP, "2001:db8:0:1::1");
    admit(PROTOCOL_TCP, "32.1.13.184"); /* the same bytes as 2001:db8:: */
    end();
}

LANE_TEST(refusal_by_max_sessions_frees_the_place_of_the_source)
{
    configure(lane, ECHOING "max_sessions = 1; max_sessions_per_source = 1;");
    admit(PROTOCOL_TCP, CLIENT);
    refuse(PROTOCOL_TCP, OTHER, REFUSAL_MAX_SESSIONS);
    leave_last();
    admit(PROTOCOL_TCP, OTHER);
    end();
}

LANE_TEST(leaving_does_not_refund_the_session_rate)
{
    configure(lane, ECHOING "session_rate_per_source = 2;");
    for (unsigned i = 0; i < 2; i++) {
        admit(PROTOCOL_TCP, CLIENT);
        leave_last();
    }
    refuse(PROTOCOL_UDP, CLIENT, REFUSAL_SOURCE_RATE);
    admit(PROTOCOL_UDP, OTHER);
    end();
}

LANE_TEST(restored_session_passes_every_cap_and_counts_towards_them)
{
    union ip client = ip_from_text(CLIENT);

    configure(lane, FORWARD "max_sessions = 2; max_sessions_per_source = 1;");
    for (; session_count < BUDGET; session_count++)
        ck_assert_int_eq(
            admission_restore(&here, next_admission(PROTOCOL_TCP), PROTOCOL_TCP, &client), 0);
    ck_assert_int_eq(quota_left(&shared.quotas, RESOURCE_DESCRIPTORS), -BUDGET);
    refuse(PROTOCOL_TCP, CLIENT, REFUSAL_SOURCE_SESSIONS);
    refuse(PROTOCOL_TCP, OTHER, REFUSAL_MAX_SESSIONS);
    end();
}

LANE_TEST(session_keeps_nothing_of_an_old_configuration_but_its_core)
{
    configure(lane, FORWARD);
    admit(PROTOCOL_TCP, CLIENT);

    struct endpoint_config *old = endpoint_config_hold(endpoint->config);
    configure(lane, FORWARD);
    ck_assert_uint_eq(old->references, 1);
    ck_assert_str_eq(sessions[0].admission.core->name, old->name);
    endpoint_config_release(old);
    end();
}

/* Whether a session of the source with this number, which ends at once, is within the rate. */
static bool visit(struct source_limits *limits, uint32_t rate, uint32_t number, uint64_t now_ms)
{
    union ip client = {.v4 = {.sin_family = AF_INET, .sin_addr = {number}}};
    struct endpoint_config config = {.session_rate_per_source = rate};
    enum refusal refusal;
    struct source_usage *source = source_limits_enter(limits, &config, &client, now_ms, &refusal);

    if (source)
        source_limits_leave(limits, source, now_ms);
    return source;
}

static unsigned burst(struct source_limits *limits, uint64_t now_ms)
{
    unsigned count = 0;

    while (count < 100 && visit(limits, 10, 1, now_ms))
        count++;
    return count;
}

START_TEST(session_rate_refills_evenly_up_to_one_second)
{
    struct source_limits *limits = source_limits_create();

    ck_assert_uint_eq(burst(limits, NOW_MS), 10);
    ck_assert_uint_eq(burst(limits, NOW_MS + 99), 0);
    ck_assert_uint_eq(burst(limits, NOW_MS + 100), 1);
    ck_assert_uint_eq(burst(limits, NOW_MS + 450), 3);
    ck_assert_uint_eq(burst(limits, NOW_MS + 60000), 10);
    source_limits_release(limits);
}
END_TEST

/* How many of these datagrams pass in a session of their own, at 100 a second. */
static size_t send_in_new_session(struct source_limits *limits, size_t count, uint64_t now_ms)
{
    static const struct endpoint_config no_caps;
    union ip client = ip_from_text(CLIENT);
    enum refusal refusal;
    struct source_usage *source = source_limits_enter(limits, &no_caps, &client, now_ms, &refusal);
    size_t allowed = source_limits_take_datagrams(source, 100, count, now_ms);

    source_limits_leave(limits, source, now_ms);
    return allowed;
}

START_TEST(datagram_rate_outlasts_the_sessions_of_a_source)
{
    struct source_limits *limits = source_limits_create();

    ck_assert_uint_eq(send_in_new_session(limits, 60, NOW_MS), 60);
    ck_assert_uint_eq(send_in_new_session(limits, 60, NOW_MS), 40);
    ck_assert_uint_eq(send_in_new_session(limits, 60, NOW_MS + 9), 0);
    ck_assert_uint_eq(send_in_new_session(limits, 60, NOW_MS + 250), 25);
    source_limits_release(limits);
}
END_TEST

START_TEST(flood_of_sources_makes_it_forgive_the_oldest)
{
    struct source_limits *limits = source_limits_create();
    unsigned admitted = 0;

    for (uint32_t number = 0; number < IDLE_SOURCES_MAX; number++)
        admitted += visit(limits, 1, number, NOW_MS);
    ck_assert_uint_eq(admitted, IDLE_SOURCES_MAX);
    ck_assert(!visit(limits, 1, 0, NOW_MS));
    ck_assert(visit(limits, 1, IDLE_SOURCES_MAX, NOW_MS));
    ck_assert(!visit(limits, 1, 1, NOW_MS));
    ck_assert(visit(limits, 1, 0, NOW_MS));
    source_limits_release(limits);
}
END_TEST

UNIT_SUITE(admission, deny_wins_over_allow_and_allow_keeps_the_rest_out,
           accept_proxy_goes_by_the_peer_and_the_rules_by_the_client,
           client_that_a_header_names_is_screened_later, max_sessions_counts_both_protocols,
           session_takes_a_descriptor_for_each_socket, last_descriptor_serves_udp_but_not_tcp,
           udp_echo_is_capped_by_the_budget_unless_max_sessions_is_set,
           source_is_capped_across_protocols_and_reloads, ipv6_source_is_a_slash_64,
           refusal_by_max_sessions_frees_the_place_of_the_source,
           leaving_does_not_refund_the_session_rate,
           restored_session_passes_every_cap_and_counts_towards_them,
           session_keeps_nothing_of_an_old_configuration_but_its_core,
           session_rate_refills_evenly_up_to_one_second,
           datagram_rate_outlasts_the_sessions_of_a_source,
           flood_of_sources_makes_it_forgive_the_oldest);
