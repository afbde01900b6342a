#include "support.h"
#include "unit.h"

#include "runtime/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct context *context;
static struct lane *home;
static struct watch subject;
static struct watch other;
static uint32_t wanted;

static unsigned calls;
static struct watch *last_watch;
static uint32_t last_events;

static int readable_descriptor(void)
{
    int fd = eventfd(1, 0);

    ck_assert_int_ge(fd, 0);
    return fd;
}

static void note(struct watch *watch, uint32_t events)
{
    calls++;
    last_watch = watch;
    last_events = events;
}

static unsigned calls_in_a_turn(void)
{
    calls = 0;
    ck_assert_int_eq(context_poll(context, 1), 0);
    return calls;
}

static void start_subject(struct lane *lane)
{
    ck_assert(!watch_is_active(&subject));
    ck_assert_int_eq(watch_start(lane, &subject, wanted, note), 0);
    ck_assert(watch_is_active(&subject));
}

static void begin(uint32_t events)
{
    context = context_new(CONTEXT_MANUAL, 1);
    subject.fd = readable_descriptor();
    wanted = events;
    manual_call(context, start_subject);
}

static void close_subject(struct lane *lane)
{
    watch_close(lane, &subject);
}

static void end(void)
{
    manual_call(context, close_subject);
    context_destroy(context);
}

static void rearm_subject(struct lane *lane)
{
    ck_assert_int_eq(watch_rearm(lane, &subject, wanted), 0);
}

START_TEST(a_level_is_reported_while_it_holds)
{
    eventfd_t value;

    begin(EPOLLIN);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_ptr_eq(last_watch, &subject);
    ck_assert_uint_eq(last_events, EPOLLIN);
    ck_assert_int_eq(eventfd_read(subject.fd, &value), 0);
    ck_assert_uint_eq(calls_in_a_turn(), 0);
    end();
}

START_TEST(an_edge_is_reported_once_and_again_after_rearming)
{
    begin(EPOLLIN | EPOLLET);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_uint_eq(calls_in_a_turn(), 0);
    manual_call(context, rearm_subject);
    ck_assert_uint_eq(calls_in_a_turn(), 1);

    wanted = EPOLLOUT;
    manual_call(context, rearm_subject);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_uint_eq(last_events, EPOLLOUT);
    end();
}

START_TEST(a_poll_of_zero_serves_no_descriptor)
{
    begin(EPOLLIN);
    ck_assert_int_eq(context_poll(context, 0), 0);
    ck_assert_uint_eq(calls, 0);
    end();
}

static void stop_subject_twice(struct lane *lane)
{
    watch_stop(lane, &subject);
    watch_stop(lane, &subject);
}

START_TEST(stop_keeps_the_descriptor_and_close_does_not)
{
    begin(EPOLLIN);
    int fd = subject.fd;
    manual_call(context, stop_subject_twice);
    ck_assert_uint_eq(calls_in_a_turn(), 0);
    manual_call(context, start_subject);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    manual_call(context, close_subject);
    ck_assert_int_eq(fcntl(fd, F_GETFD), -1);
    ck_assert_int_eq(subject.fd, -1);
    end();
}

static void move_subject(struct lane *lane)
{
    other = subject;
    subject = (struct watch){.fd = -1};
    watch_moved(lane, &other, note);
}

START_TEST(a_moved_watch_is_called_at_its_new_place)
{
    begin(EPOLLIN);
    manual_call(context, move_subject);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_ptr_eq(last_watch, &other);
    subject = other;
    end();
}

START_TEST(a_closed_socket_held_elsewhere_does_not_reach_the_next_watch)
{
    begin(EPOLLIN);
    int copy = dup(subject.fd);
    manual_call(context, close_subject);
    subject.fd = eventfd(0, 0);
    manual_call(context, start_subject);
    ck_assert_uint_eq(calls_in_a_turn(), 0);
    close(copy);
    end();
}

static void start_on_a_bad_descriptor(struct lane *lane)
{
    subject.fd = -1;
    ck_assert_int_eq(watch_start(lane, &subject, EPOLLIN, note), -EBADF);
}

START_TEST(a_failed_start_leaves_no_work)
{
    run_to_end(start_on_a_bad_descriptor);
    ck_assert(!watch_is_active(&subject));
}

/* More than one turn fetches, and more than a lane has room for at first. */
static struct watch *crowd[500];
static watch_ready *crowd_ready;

static void start_crowd(struct lane *lane)
{
    home = lane;
    for (size_t i = 0; i < ARRAY_LENGTH(crowd); i++) {
        crowd[i] = calloc(1, sizeof(struct watch));
        ck_assert_ptr_nonnull(crowd[i]);
        crowd[i]->fd = readable_descriptor();
        ck_assert_int_eq(watch_start(lane, crowd[i], EPOLLIN | EPOLLET, crowd_ready), 0);
    }
}

static void free_self(struct watch *watch, uint32_t events)
{
    calls += events == EPOLLIN;
    watch_close(home, watch);
    free(watch);
}

START_TEST(watches_are_work_and_each_is_served)
{
    unsigned descriptors = open_descriptors();

    crowd_ready = free_self;
    run_to_end(start_crowd);
    ck_assert_uint_eq(calls, ARRAY_LENGTH(crowd));
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

static void free_crowd(struct watch *watch, uint32_t events)
{
    (void)watch;
    calls += events == EPOLLIN;
    for (size_t i = 0; i < ARRAY_LENGTH(crowd); i++)
        free_self(crowd[i], 0);
}

START_TEST(events_already_fetched_die_with_their_watch)
{
    crowd_ready = free_crowd;
    run_to_end(start_crowd);
    ck_assert_uint_eq(calls, 1);
}

static void drop_events_of_the_other(struct watch *watch, uint32_t events)
{
    note(watch, events);
    watch_drop_fetched(home, watch == &subject ? &other : &subject);
}

static void start_both(struct lane *lane)
{
    home = lane;
    watch_moved(lane, &subject, drop_events_of_the_other);
    other.fd = readable_descriptor();
    ck_assert_int_eq(watch_start(lane, &other, EPOLLIN | EPOLLET, drop_events_of_the_other), 0);
}

static void close_other(struct lane *lane)
{
    watch_close(lane, &other);
}

START_TEST(a_fetched_event_can_be_dropped_and_the_next_still_comes)
{
    begin(EPOLLIN | EPOLLET);
    manual_call(context, start_both);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_uint_eq(calls_in_a_turn(), 0);

    struct watch *dropped = last_watch == &subject ? &other : &subject;
    ck_assert_int_eq(eventfd_write(dropped->fd, 1), 0);
    ck_assert_uint_eq(calls_in_a_turn(), 1);
    ck_assert_ptr_eq(last_watch, dropped);
    manual_call(context, close_other);
    end();
}

UNIT_SUITE(watch, a_level_is_reported_while_it_holds,
           an_edge_is_reported_once_and_again_after_rearming, a_poll_of_zero_serves_no_descriptor,
           stop_keeps_the_descriptor_and_close_does_not, a_moved_watch_is_called_at_its_new_place,
           a_closed_socket_held_elsewhere_does_not_reach_the_next_watch,
           a_failed_start_leaves_no_work, watches_are_work_and_each_is_served,
           events_already_fetched_die_with_their_watch,
           a_fetched_event_can_be_dropped_and_the_next_still_comes);
