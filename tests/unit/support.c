#include "support.h"

#include "config/load/load.h"
#include "net/socket.h"

#include <check.h>
#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void event_init(struct event *event)
{
    ck_assert_int_eq(sem_init(&event->count, 0, 0), 0);
}

void event_raise(struct event *event)
{
    sem_post(&event->count);
}

void event_wait(struct event *event)
{
    while (sem_wait(&event->count) < 0)
        ck_assert_int_eq(errno, EINTR);
}

pthread_t thread_start(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    ck_assert_int_eq(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void thread_join(pthread_t thread)
{
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
}

static void *run_context(void *context)
{
    context_run(context);
    return NULL;
}

pthread_t thread_lend(struct context *context)
{
    return thread_start(run_context, context);
}

struct context *context_new(enum context_kind kind, unsigned lane_count)
{
    struct context *context = NULL;

    ck_assert_int_eq(context_create(kind, lane_count, NULL, &context), 0);
    return context;
}

struct call {
    struct task task;
    struct lane *lane;
    void (*function)(struct lane *lane);
    struct event done;
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);

    call->function(call->lane);
    event_raise(&call->done);
}

static void post_call(struct call *call, struct lane *lane, void (*function)(struct lane *lane))
{
    *call = (struct call){.task.run = run_call, .lane = lane, .function = function};
    event_init(&call->done);
    lane_post(lane, &call->task);
}

void lane_call(struct lane *lane, void (*function)(struct lane *lane))
{
    struct call call;

    post_call(&call, lane, function);
    event_wait(&call.done);
}

void manual_call(struct context *context, void (*function)(struct lane *lane))
{
    struct call call;

    post_call(&call, context_lane(context, 0), function);
    ck_assert_int_ge(context_poll(context, UINT_MAX), 1);
    event_wait(&call.done);
}

void run_to_end(void (*function)(struct lane *lane))
{
    struct context *context = context_new(CONTEXT_DEDICATED, 1);
    struct call call;

    post_call(&call, context_lane(context, 0), function);
    context_run(context);
    event_wait(&call.done);
    context_destroy(context);
}

static uint64_t fake_now_ns;

/* The linker sends every call of uv_hrtime to the wrapper. */
uint64_t __real_uv_hrtime(void);
uint64_t __wrap_uv_hrtime(void);

uint64_t __wrap_uv_hrtime(void)
{
    return fake_now_ns ? fake_now_ns : __real_uv_hrtime();
}

void fake_clock_advance(uint64_t ms)
{
    fake_now_ns = __wrap_uv_hrtime() + ms * 1000000;
}

static void run_probe(struct task *task)
{
    static atomic_uint all_runs;
    struct probe *probe = CONTAINER_OF(task, struct probe, task);

    probe->runs++;
    probe->order = ++all_runs;
    probe->thread = pthread_self();
    event_raise(&probe->ran);
}

struct task *probe_init(struct probe *probe)
{
    *probe = (struct probe){.task.run = run_probe};
    event_init(&probe->ran);
    return &probe->task;
}

unsigned open_descriptors(void)
{
    /* libuv's first loop opens a pipe that stays for the life of the process. */
    uv_loop_t loop;
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    ck_assert_int_eq(uv_loop_close(&loop), 0);

    DIR *directory = opendir("/proc/self/fd");
    unsigned count = 0;
    ck_assert_ptr_nonnull(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count - 3; /* two dots, and the directory's own descriptor */
}

unsigned random_below(unsigned bound)
{
    static struct drand48_data state;
    static bool seeded;
    long value;

    if (!seeded) {
        const char *given = getenv("ARKNET_SEED");
        long seed = given ? strtol(given, NULL, 10) : (long)(uv_hrtime() % INT32_MAX);
        fprintf(stderr, "%s: ARKNET_SEED=%ld\n", tcase_name(), seed);
        srand48_r(seed, &state);
        seeded = true;
    }
    lrand48_r(&state, &value);
    return (unsigned)value % bound;
}

union ip ip_from_text(const char *text)
{
    union ip ip = {0};
    const char *why = NULL;

    ck_assert_msg(address_parse_host(text, &ip, &why) == 0, "%s: %s", text, why);
    return ip;
}

struct config *config_from_text(const char *text)
{
    struct config *config = NULL;
    char *errors = NULL;
    int error = config_parse("/a.conf", text, strlen(text), &config, &errors);

    ck_assert_msg(error == 0, "%s: %s", text, errors ? errors : "out of memory");
    return config;
}

struct endpoint_config *endpoint_config_from_keys(const char *format, ...)
{
    char keys[1024];
    char text[sizeof keys + 100];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(keys, sizeof keys, format, arguments);
    va_end(arguments);
    ck_assert_int_lt(length, sizeof keys);
    snprintf(text, sizeof text, "endpoints = ({ name = \"db\"; listen = \"127.0.0.1:7\"; %s });",
             keys);

    struct config *config = config_from_text(text);
    struct endpoint_config *endpoint = endpoint_config_hold(config->endpoints[0]);
    config_free(config);
    return endpoint;
}

int loopback_socket(int type, union ip *address)
{
    int fd = socket(AF_INET, type, 0);

    *address = ip_from_text("127.0.0.1");
    ck_assert_int_eq(bind(fd, &address->sa, ip_length(address)), 0);
    if (type == SOCK_STREAM)
        ck_assert_int_eq(listen(fd, 16), 0);
    *address = socket_local_address(fd);
    return fd;
}

void loopback_pair(int fds[2])
{
    union ip address;
    int listener = loopback_socket(SOCK_STREAM, &address);

    fds[0] = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(fds[0], &address.sa, ip_length(&address)), 0);
    fds[1] = accept(listener, NULL, NULL);
    ck_assert_int_ge(fds[1], 0);
    close(listener);
}
