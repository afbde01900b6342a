#include "unit.h"

#include "runtime/busy_poll.h"
#include "support.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

static int epoll_fd;
static atomic_bool waiting;

/* Makes the epoll, with this descriptor in it. */
static int watched(int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    ck_assert_int_eq(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event), 0);
    return fd;
}

static void expect_event(struct busy_poll *busy_poll, int fd)
{
    struct epoll_event events[2];
    uint64_t value;

    waiting = true;
    int count = busy_poll_wait(busy_poll, epoll_fd, events, ARRAY_LENGTH(events));
    waiting = false;
    ck_assert_int_eq(count, 1);
    ck_assert_int_eq(events[0].data.fd, fd);
    ck_assert_int_eq(read(fd, &value, sizeof value), sizeof value);
}

static bool main_thread_sleeps(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/stat", "re");

    ck_assert_ptr_nonnull(file);
    bool sleeps = fgets(line, sizeof line, file) && strstr(line, ") S ");
    fclose(file);
    return sleeps;
}

static void *wake_the_sleeper(void *fd)
{
    while (!waiting || !main_thread_sleeps())
        usleep(100);
    eventfd_write(*(int *)fd, 1);
    return NULL;
}

/* The event comes only once the waiter has gone to sleep. */
static void expect_late_event(struct busy_poll *busy_poll, int fd)
{
    pthread_t thread = thread_start(wake_the_sleeper, &fd);

    expect_event(busy_poll, fd);
    thread_join(thread);
}

START_TEST(a_ready_event_is_delivered_in_every_state)
{
    struct busy_poll waiters[] = {
        {0}, {.disabled = true}, {.misses = 3}, {.misses = 3, .skips = 2}};
    int fd = watched(eventfd(0, EFD_CLOEXEC));

    for (size_t i = 0; i < ARRAY_LENGTH(waiters); i++) {
        unsigned misses = waiters[i].misses;
        eventfd_write(fd, 1);
        expect_event(&waiters[i], fd);
        ck_assert_uint_eq(waiters[i].misses, misses);
    }
}
END_TEST

START_TEST(each_miss_doubles_the_waits_until_the_next_look)
{
    static const unsigned gaps[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 256};
    struct busy_poll busy_poll = {0};
    int fd = watched(eventfd(0, EFD_CLOEXEC));

    for (size_t i = 0; i < ARRAY_LENGTH(gaps); i++) {
        unsigned waits = 1;
        expect_late_event(&busy_poll, fd);
        for (; busy_poll.skips > 0; waits++) {
            eventfd_write(fd, 1);
            expect_event(&busy_poll, fd);
        }
        ck_assert_uint_eq(waits, gaps[i]);
    }
}
END_TEST

START_TEST(an_event_found_by_looking_ends_the_back_off)
{
    const struct itimerspec soon = {.it_value.tv_nsec = 20000};
    struct busy_poll busy_poll;
    int fd = watched(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));

    /* On a busy machine the event can come before or after the look. */
    do {
        busy_poll = (struct busy_poll){.misses = 5};
        timerfd_settime(fd, 0, &soon, NULL);
        expect_event(&busy_poll, fd);
    } while (busy_poll.misses >= 5);
    ck_assert_uint_eq(busy_poll.misses, 0);
    ck_assert_uint_eq(busy_poll.skips, 0);
}
END_TEST

START_TEST(a_plain_busy_poll_never_looks)
{
    struct busy_poll busy_poll = {.disabled = true};
    int fd = watched(eventfd(0, EFD_CLOEXEC));

    expect_late_event(&busy_poll, fd);
    ck_assert_uint_eq(busy_poll.misses, 0);
    ck_assert_uint_eq(busy_poll.skips, 0);
}
END_TEST

UNIT_SUITE(busy_poll, a_ready_event_is_delivered_in_every_state,
           each_miss_doubles_the_waits_until_the_next_look,
           an_event_found_by_looking_ends_the_back_off, a_plain_busy_poll_never_looks);
