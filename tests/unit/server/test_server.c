#include "support.h"
#include "unit.h"

#include "config/load/load.h"
#include "server/server.h"
#include "session/session.h"
#include "session/tcp/setup.h"
#include "session/udp/dispatch.h"
#include "session/udp/evict.h"
#include "session/udp/one_way.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    LANES = 3,
    PORT = 7908
};

static struct context *context;
static struct work_guard guard;
static pthread_t threads[2];
static unsigned descriptors;

static struct config *config;
static struct server *server;
static struct error_text error_text;
static int start_result;
static struct probe applied;
static struct probe stopped;

/* A loopback address made from the process id, so that tests can run side by side. */
static union ip own_address(uint16_t port)
{
    union ip ip = {0};

    ip.v4.sin_family = AF_INET;
    ip.v4.sin_addr.s_addr = htonl(0x7f400000U + (uint32_t)getpid());
    ip_set_port(&ip, port);
    return ip;
}

/* Creates a server that echoes on PORT and the port after it. */
static void create_server(int type)
{
    union ip first = own_address(PORT);
    char listen[100];
    char *errors = NULL;
    struct lane *lanes[LANES];

    snprintf(listen, sizeof listen, "%s-%d", ip_format(&first).text, PORT + 1);
    struct config_arguments arguments = {.listen = listen, .udp = type == SOCK_DGRAM};
    int error = config_from_arguments(&arguments, &config, &errors);
    ck_assert_msg(error == 0, "%s", errors);
    for (unsigned i = 0; i < LANES; i++)
        lanes[i] = context_lane(context, i);
    struct server_setup setup = {
        .lanes = lanes,
        .lane_count = LANES,
        .sessions = {setup_start, udp_serve, udp_evict, one_way_close_all, session_notify_all}};
    ck_assert_int_eq(server_create(&setup, &server), 0);
    probe_init(&applied);
    probe_init(&stopped);
}

static void destroy_server(void)
{
    ck_assert_uint_eq(server_session_count(server), 0);
    server_destroy(server);
    config_free(config);
}

static void start(struct lane *lane)
{
    (void)lane;
    start_result = server_apply(server, config, &applied.task, &error_text);
}

static void drain(struct lane *lane)
{
    (void)lane;
    server_drain(server, &stopped.task);
}

static void cut(struct lane *lane)
{
    (void)lane;
    server_cut(server);
}

static void on_first_lane(void (*function)(struct lane *lane))
{
    lane_call(context_lane(context, 0), function);
}

static void serve(int type)
{
    create_server(type);
    on_first_lane(start);
    ck_assert_msg(start_result == 0, "%s", error_text.text);
}

static void await_stop(void)
{
    event_wait(&stopped.ran);
    destroy_server();
}

static void host_begin(void)
{
    descriptors = open_descriptors();
    context = context_new(CONTEXT_SHARED, LANES);
    work_guard_acquire(&guard, context);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        threads[i] = thread_lend(context);
}

/* The threads return only if the server left no watch, timer or task behind. */
static void host_end(void)
{
    work_guard_release(&guard);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        thread_join(threads[i]);
    context_destroy(context);
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

/* Returns a socket or a negative errno. */
static int try_connect(int type)
{
    union ip ip = own_address(PORT);
    int fd = socket(AF_INET, type, 0);

    ck_assert_int_ge(fd, 0);
    if (connect(fd, &ip.sa, ip_length(&ip)) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

static void assert_receives_ping(int fd)
{
    char reply[4];

    ck_assert_int_eq(recv(fd, reply, sizeof reply, MSG_WAITALL), 4);
    ck_assert_mem_eq(reply, "ping", 4);
}

static void assert_echoes(int fd)
{
    ck_assert_int_eq(send(fd, "ping", 4, 0), 4);
    assert_receives_ping(fd);
}

static int open_session(int type)
{
    int fd = try_connect(type);

    ck_assert_int_ge(fd, 0);
    assert_echoes(fd);
    return fd;
}

START_TEST(a_hosts_context_outlives_its_servers)
{
    host_begin();
    unsigned without_server = open_descriptors();
    for (unsigned round = 0; round < 20; round++) {
        serve(SOCK_STREAM);
        close(open_session(SOCK_STREAM));
        on_first_lane(drain);
        await_stop();
        ck_assert_int_eq(try_connect(SOCK_STREAM), -ECONNREFUSED);
        ck_assert_uint_eq(open_descriptors(), without_server);
    }
    for (unsigned i = 0; i < LANES; i++) {
        struct probe probe;
        lane_post(context_lane(context, i), probe_init(&probe));
        event_wait(&probe.ran);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        ck_assert_int_eq(pthread_tryjoin_np(threads[i], NULL), EBUSY);
    host_end();
}

START_TEST(a_cut_ends_quiet_sessions_cleanly)
{
    int clients[300];
    char byte;

    host_begin();
    serve(SOCK_STREAM);
    for (size_t i = 0; i < ARRAY_LENGTH(clients); i++) {
        clients[i] = try_connect(SOCK_STREAM);
        ck_assert_int_ge(clients[i], 0);
    }
    while (server_session_count(server) < ARRAY_LENGTH(clients))
        sched_yield();
    on_first_lane(drain);
    on_first_lane(cut);
    await_stop();
    for (size_t i = 0; i < ARRAY_LENGTH(clients); i++) {
        ck_assert_int_eq(recv(clients[i], &byte, 1, 0), 0);
        close(clients[i]);
    }
    host_end();
}

START_TEST(a_udp_session_ends_a_drain_by_going_quiet)
{
    host_begin();
    serve(SOCK_DGRAM);
    int client = open_session(SOCK_DGRAM);
    ck_assert_uint_eq(server_session_count(server), 1);
    on_first_lane(drain);
    await_stop();
    close(client);
    host_end();
}

static void start_drain_and_cut(struct lane *lane)
{
    start(lane);
    drain(lane);
    cut(lane);
}

START_TEST(a_stop_may_follow_the_start_in_one_callback)
{
    host_begin();
    create_server(SOCK_STREAM);
    on_first_lane(start_drain_and_cut);
    ck_assert_int_eq(start_result, 0);
    await_stop();
    host_end();
}

static void destroy_and_release(struct task *task)
{
    (void)task;
    destroy_server();
    work_guard_release(&guard);
}

START_TEST(the_stopped_callback_may_destroy_the_server_and_end_the_context)
{
    host_begin();
    serve(SOCK_STREAM);
    int client = open_session(SOCK_STREAM);
    stopped.task.run = destroy_and_release;
    on_first_lane(drain);
    close(client);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        thread_join(threads[i]);
    context_destroy(context);
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

START_TEST(a_taken_port_is_named_and_nothing_stays_bound)
{
    union ip taken = own_address(PORT + 1);

    host_begin();
    int rival = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(rival, &taken.sa, ip_length(&taken)), 0);
    ck_assert_int_eq(listen(rival, 1), 0);
    create_server(SOCK_STREAM);
    on_first_lane(start);

    ck_assert_int_eq(start_result, -EADDRINUSE);
    ck_assert_ptr_nonnull(strstr(error_text.text, ip_format(&taken).text));
    ck_assert_ptr_nonnull(strstr(error_text.text, config->endpoints[0]->name));
    ck_assert_int_eq(try_connect(SOCK_STREAM), -ECONNREFUSED);
    destroy_server();
    server_destroy(NULL);
    close(rival);
    host_end();
}

static void poll_until_no_task_is_left(void)
{
    while (context_poll(context, UINT_MAX) > 0)
        continue;
}

static void poll_until_echoed(int fd)
{
    ck_assert_int_eq(send(fd, "ping", 4, 0), 4);
    while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 0)
        context_poll(context, UINT_MAX);
    assert_receives_ping(fd);
}

START_TEST(a_drain_refuses_new_clients_and_waits_for_the_old)
{
    descriptors = open_descriptors();
    context = context_new(CONTEXT_MANUAL, LANES);
    create_server(SOCK_STREAM);
    manual_call(context, start);
    ck_assert_int_eq(start_result, 0);
    poll_until_no_task_is_left();

    int client = try_connect(SOCK_STREAM);
    poll_until_echoed(client);
    manual_call(context, drain);
    poll_until_no_task_is_left();
    ck_assert_int_eq(try_connect(SOCK_STREAM), -ECONNREFUSED);
    poll_until_echoed(client);
    ck_assert_uint_eq(stopped.runs, 0);

    close(client);
    while (stopped.runs == 0)
        context_poll(context, UINT_MAX);
    destroy_server();
    ck_assert_int_eq(context_poll(context, UINT_MAX), 0);
    context_destroy(context);
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

UNIT_SUITE(server, a_hosts_context_outlives_its_servers, a_cut_ends_quiet_sessions_cleanly,
           a_udp_session_ends_a_drain_by_going_quiet, a_stop_may_follow_the_start_in_one_callback,
           the_stopped_callback_may_destroy_the_server_and_end_the_context,
           a_taken_port_is_named_and_nothing_stays_bound,
           a_drain_refuses_new_clients_and_waits_for_the_old);
