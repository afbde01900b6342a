/* What several suites need. Waits have no deadline of their own: the runner ends a hung test. */
#pragma once

#include "base/macros.h"
#include "config/config.h"
#include "runtime/context.h"

#include <pthread.h>
#include <semaphore.h>

/* Each raise lets one wait through. */
struct event {
    sem_t count;
};

void event_init(struct event *event);
void event_raise(struct event *event);
void event_wait(struct event *event);

pthread_t thread_start(void *(*run)(void *), void *argument);
void thread_join(pthread_t thread);

/* Starts a thread that runs the context until it is finished. */
pthread_t thread_lend(struct context *context);

struct context *context_new(enum context_kind kind, unsigned lane_count);

/* Runs `function` on a lane that other threads run, and waits for it. */
void lane_call(struct lane *lane, void (*function)(struct lane *lane));

/* Runs `function` on the first lane of a manual context, in one poll. */
void manual_call(struct context *context, void (*function)(struct lane *lane));

/* Runs `function` on a lane of its own, and then the lane until its work is done. */
void run_to_end(void (*function)(struct lane *lane));

/* In place of START_TEST and END_TEST, for a test whose body is one turn of `lane`. */
#define LANE_TEST(name)                                                                            \
    static void name##_on_lane(struct lane *lane);                                                 \
    START_TEST(name)                                                                               \
    {                                                                                              \
        run_to_end(name##_on_lane);                                                                \
    }                                                                                              \
    END_TEST                                                                                       \
    static void name##_on_lane(struct lane *lane)

/* Stops the lanes' clock, which from then on moves only by these calls. For manual contexts. */
void fake_clock_advance(uint64_t ms);

/* A task that notes its runs. */
struct probe {
    struct task task;
    struct event ran;
    unsigned runs;
    unsigned order; /* of its last run among those of all probes, from 1 */
    pthread_t thread;
};

/* Returns the probe's task. */
struct task *probe_init(struct probe *probe);

unsigned open_descriptors(void);

/* From a sequence whose seed is printed, and can be set with ARKNET_SEED. */
unsigned random_below(unsigned bound);

/* From "192.0.2.1" or "2001:db8::1", with port 0. */
union ip ip_from_text(const char *text);

/* Both take the text of a valid file: the whole of it, or the keys of an endpoint but `listen`. */
struct config *config_from_text(const char *text);
struct endpoint_config *endpoint_config_from_keys(const char *format, ...) PRINTF_LIKE(1);

/* A blocking socket on a free port of 127.0.0.1. It listens if it is a stream socket. */
int loopback_socket(int type, union ip *address);

/* The two blocking ends of a TCP connection. */
void loopback_pair(int fds[2]);
