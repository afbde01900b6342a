/* Checks against sockets of the test's own, by a clock that only the test moves. */
#include "support.h"
#include "unit.h"

#include "upstream/monitor/monitor.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CHECK_WITH(times)                                                                          \
    "check = { send = \"ping\"; expect = \"pong\"; rise = 1; fall = 1; " times " };"
#define CHECK CHECK_WITH("interval = \"100ms\"; timeout = \"300ms\";")

enum {
    INTERVAL_MS = 100,
    TIMEOUT_MS = 300,
    LATE_MS = 1, /* a timer fires in the millisecond after its delay */
    NEVER_MS = 2000,
    BUDGET = 100,
    SERVERS_MAX = 4,
};

/* What one configuration has. */
struct generation {
    struct upstream_group *group;
    struct registry *registry;
    struct monitor *monitor;
};

static struct context *context;
static unsigned descriptors;
static struct quotas quotas = {.of[RESOURCE_DESCRIPTORS].capacity = BUDGET};
static struct share share = {.references = 1, .quotas = &quotas};
static uint64_t now_ms;

static int servers[SERVERS_MAX];
static size_t server_count;
static char forward[SERVERS_MAX * 32];

static struct generation current;
static struct generation next;

static void begin(int type, size_t count)
{
    char *end = forward;

    log_set_level(LOG_LEVEL_ERROR);
    descriptors = open_descriptors();
    fake_clock_advance(0);
    context = context_new(CONTEXT_MANUAL, 1);
    for (; server_count < count; server_count++) {
        union ip address;
        servers[server_count] = loopback_socket(type, &address);
        end += sprintf(end, "%s\"%s\"", end > forward ? ", " : "", ip_format(&address).text);
    }
}

static void add_next(struct lane *lane)
{
    static const struct config no_nameservers;

    next.monitor = monitor_create(lane, current.monitor);
    ck_assert_ptr_null(
        monitor_add(next.monitor, &no_nameservers, &next.group, next.registry, &share));
}

static void destroy(struct generation *generation)
{
    monitor_destroy(generation->monitor);
    registry_destroy(generation->registry);
    group_release(generation->group);
    *generation = (struct generation){0};
}

static void switch_to_next(struct lane *lane)
{
    struct probe prepared;

    add_next(lane);
    destroy(&current);
    current = next;
    monitor_start(current.monitor, probe_init(&prepared));
    ck_assert_uint_eq(prepared.runs, 1);
}

static void discard_next(struct lane *lane)
{
    add_next(lane);
    destroy(&next);
}

static void prepare(const char *keys)
{
    struct endpoint_config *config = endpoint_config_from_keys("forward = (%s); %s", forward, keys);

    struct group_settings *settings = group_settings_create(config->routes);

    next = (struct generation){.group = group_create(settings),
                               .registry = registry_create(config, current.registry)};
    group_settings_release(settings);
    endpoint_config_release(config);
}

static void load(const char *keys)
{
    prepare(keys);
    manual_call(context, switch_to_next);
}

static void destroy_current(struct lane *lane)
{
    (void)lane;
    destroy(&current);
}

static void end(void)
{
    manual_call(context, destroy_current);
    ck_assert_int_eq(quotas.of[RESOURCE_DESCRIPTORS].used, 0);
    context_destroy(context);
    while (server_count > 0)
        close(servers[--server_count]);
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

static struct upstream *first_upstream(void)
{
    return registry_get(current.registry, 0).upstream;
}

/* Each holds one descriptor of the budget. */
static long probes_in_flight(void)
{
    return share.held[RESOURCE_DESCRIPTORS];
}

static void turn(void)
{
    context_poll(context, UINT_MAX);
}

static void pass_time(uint64_t ms)
{
    for (; ms > 0; ms--) {
        fake_clock_advance(1);
        now_ms++;
        turn();
    }
}

/* Lets time pass until that many probes are in flight, and returns the time. */
static uint64_t time_of_probes(long count)
{
    for (uint64_t end_ms = now_ms + NEVER_MS; probes_in_flight() != count; pass_time(1))
        if (now_ms == end_ms)
            ck_abort_msg("%ld probes are in flight, not %ld", probes_in_flight(), count);
    return now_ms;
}

static void await_readable(int fd)
{
    while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 1) == 0)
        turn();
}

static void await_verdict(void)
{
    for (; probes_in_flight() > 0; sched_yield())
        turn();
}

/* For a probe that has just begun. Returns its connection, with the request read. */
static int accept_probe(void)
{
    char request[8] = "";

    pass_time(LATE_MS);
    await_readable(servers[0]);
    int connection = accept(servers[0], NULL, NULL);
    await_readable(connection);
    ck_assert_int_eq(read(connection, request, sizeof request - 1), 4);
    ck_assert_str_eq(request, "ping");
    return connection;
}

static void answer(int connection, const char *reply)
{
    ck_assert_int_eq(send(connection, reply, strlen(reply), MSG_NOSIGNAL), (ssize_t)strlen(reply));
    close(connection);
    await_verdict();
}

/* Answers the next round, and returns when that began. */
static uint64_t serve_round(const char *reply)
{
    uint64_t began_ms = time_of_probes(1);

    answer(accept_probe(), reply);
    return began_ms;
}

static void expect_closed(int connection)
{
    ck_assert_int_eq(probes_in_flight(), 0);
    ck_assert_int_le(read(connection, &(char){0}, 1), 0);
    close(connection);
}

START_TEST(replies_decide_the_state)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    serve_round("busy");
    ck_assert_str_eq(upstream_state(first_upstream(), false), "down");
    serve_round("+pong\r\n");
    ck_assert_str_eq(upstream_state(first_upstream(), false), "up");
    ck_assert_uint_eq(first_upstream()->failures, 1);
    end();
}
END_TEST

START_TEST(refused_connect_fails_the_check)
{
    begin(SOCK_STREAM, 1);
    load("check = { interval = \"100ms\"; fall = 1; };");
    time_of_probes(1);
    pass_time(LATE_MS);
    await_verdict();
    ck_assert_str_eq(upstream_state(first_upstream(), false), "up");

    ck_assert_int_eq(shutdown(servers[0], SHUT_RD), 0);
    time_of_probes(1);
    pass_time(LATE_MS);
    await_verdict();
    ck_assert_str_eq(upstream_state(first_upstream(), false), "down");
    end();
}
END_TEST

START_TEST(check_over_udp_judges_one_datagram)
{
    static const char *const replies[] = {"busy", "pong"};

    begin(SOCK_DGRAM, 1);
    load("protocol = \"udp\";" CHECK);
    for (unsigned up = 0; up < 2; up++) {
        union ip peer;
        socklen_t size = sizeof peer;
        char request[8] = "";

        time_of_probes(1);
        pass_time(LATE_MS);
        ck_assert_int_eq(recvfrom(servers[0], request, sizeof request - 1, 0, &peer.sa, &size), 4);
        ck_assert_str_eq(request, "ping");
        ck_assert_int_eq(sendto(servers[0], replies[up], 4, 0, &peer.sa, size), 4);
        await_verdict();
        ck_assert_uint_eq(first_upstream()->hosts_up, up);
    }
    end();
}
END_TEST

START_TEST(interval_counts_from_the_start_of_a_round)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    ck_assert_uint_eq(time_of_probes(1), LATE_MS);
    int connection = accept_probe();
    pass_time(INTERVAL_MS / 2);
    answer(connection, "pong");
    ck_assert_uint_eq(time_of_probes(1), LATE_MS + INTERVAL_MS + LATE_MS);
    end();
}
END_TEST

START_TEST(first_rounds_run_at_once_and_the_second_are_spread_despite_reloads)
{
    static const char unanswered[] =
        "check = { interval = \"100ms\"; timeout = \"5ms\"; expect = \"pong\"; };";

    begin(SOCK_STREAM, SERVERS_MAX);
    load(unanswered);
    ck_assert_uint_eq(time_of_probes(SERVERS_MAX), LATE_MS);
    for (uint64_t i = 1; i <= SERVERS_MAX; i++) {
        time_of_probes(0);
        load(unanswered);
        ck_assert_uint_eq(time_of_probes(1), LATE_MS + i * INTERVAL_MS / SERVERS_MAX + LATE_MS);
    }
    end();
}
END_TEST

START_TEST(round_without_a_descriptor_blames_nobody)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    serve_round("pong");
    quota_charge(&quotas, RESOURCE_DESCRIPTORS, 2 * BUDGET);
    pass_time(2 * TIMEOUT_MS);
    ck_assert(first_upstream()->hosts_up == 1 && first_upstream()->failures == 0);
    quota_charge(&quotas, RESOURCE_DESCRIPTORS, -2 * BUDGET);
    serve_round("busy");
    ck_assert_str_eq(upstream_state(first_upstream(), false), "down");
    end();
}
END_TEST

START_TEST(schedule_outlives_a_change_of_monitor)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    uint64_t last_ms = serve_round("pong");
    for (unsigned i = 0; i < 9; i++) {
        pass_time(INTERVAL_MS / 10);
        load(CHECK);
    }
    ck_assert_uint_eq(time_of_probes(1), last_ms + INTERVAL_MS + LATE_MS);
    end();
}
END_TEST

START_TEST(probe_in_flight_outlives_a_change_of_monitor)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    time_of_probes(1);
    int connection = accept_probe();
    load(CHECK);
    ck_assert_int_eq(probes_in_flight(), 1);
    answer(connection, "busy");
    ck_assert_str_eq(upstream_state(first_upstream(), false), "down");
    end();
}
END_TEST

START_TEST(probe_that_hangs_times_out_through_reloads)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    uint64_t deadline_ms = time_of_probes(1) + TIMEOUT_MS;
    int connection = accept_probe();
    while (now_ms < deadline_ms) {
        if (now_ms % 20 == 0)
            load(CHECK);
        pass_time(1);
    }
    ck_assert_str_eq(upstream_state(first_upstream(), false), "up");
    pass_time(LATE_MS);
    ck_assert_str_eq(upstream_state(first_upstream(), false), "down");
    close(connection);
    end();
}
END_TEST

START_TEST(changed_interval_counts_from_the_last_round)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    uint64_t last_ms = serve_round("pong");
    pass_time(30);
    load(CHECK_WITH("interval = \"250ms\";"));
    ck_assert_uint_eq(serve_round("pong"), last_ms + 250 + LATE_MS);

    last_ms += 250 + LATE_MS;
    pass_time(30);
    load(CHECK_WITH("interval = \"50ms\";"));
    ck_assert_uint_eq(serve_round("pong"), last_ms + 50 + LATE_MS);

    pass_time(30);
    load(CHECK_WITH("interval = \"20ms\";"));
    uint64_t overdue_ms = now_ms;
    ck_assert_uint_eq(time_of_probes(1), overdue_ms + LATE_MS);
    end();
}
END_TEST

START_TEST(rounds_that_a_shorter_interval_makes_overdue_are_spread)
{
    begin(SOCK_STREAM, SERVERS_MAX);
    load(CHECK_WITH("interval = \"1s\"; timeout = \"10ms\";"));
    pass_time(1000 - INTERVAL_MS);
    load(CHECK);
    uint64_t reloaded_ms = now_ms;
    for (long i = 0; i < SERVERS_MAX; i++)
        ck_assert_uint_eq(time_of_probes(i + 1),
                          reloaded_ms + (uint64_t)i * INTERVAL_MS / SERVERS_MAX + LATE_MS);
    end();
}
END_TEST

START_TEST(changed_check_drops_the_probe_in_flight_without_a_verdict)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    time_of_probes(1);
    int connection = accept_probe();
    load(CHECK_WITH("interval = \"100ms\"; timeout = \"50ms\";"));
    expect_closed(connection);
    ck_assert_uint_eq(first_upstream()->failures, 0);
    end();
}
END_TEST

START_TEST(monitor_that_never_starts_leaves_the_check_alone)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    uint64_t last_ms = time_of_probes(1);
    int connection = accept_probe();
    prepare(CHECK_WITH("interval = \"1s\";"));
    manual_call(context, discard_next);
    answer(connection, "busy");
    ck_assert_str_eq(upstream_state(first_upstream(), false), "down");
    ck_assert_uint_eq(time_of_probes(1), last_ms + INTERVAL_MS + LATE_MS);
    end();
}
END_TEST

START_TEST(check_stops_with_the_last_monitor_that_has_it)
{
    begin(SOCK_STREAM, 1);
    load(CHECK);
    time_of_probes(1);
    int connection = accept_probe();
    load("");
    expect_closed(connection);
    pass_time(2 * INTERVAL_MS);
    ck_assert_int_eq(probes_in_flight(), 0);
    ck_assert_ptr_null(first_upstream()->check);
    ck_assert(first_upstream()->references == 1 && first_upstream()->failures == 0);
    end();
}
END_TEST

UNIT_SUITE(monitor, replies_decide_the_state, refused_connect_fails_the_check,
           check_over_udp_judges_one_datagram, interval_counts_from_the_start_of_a_round,
           first_rounds_run_at_once_and_the_second_are_spread_despite_reloads,
           round_without_a_descriptor_blames_nobody, schedule_outlives_a_change_of_monitor,
           probe_in_flight_outlives_a_change_of_monitor, probe_that_hangs_times_out_through_reloads,
           changed_interval_counts_from_the_last_round,
           rounds_that_a_shorter_interval_makes_overdue_are_spread,
           changed_check_drops_the_probe_in_flight_without_a_verdict,
           monitor_that_never_starts_leaves_the_check_alone,
           check_stops_with_the_last_monitor_that_has_it);
