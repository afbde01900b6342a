#include "support.h"
#include "unit.h"

#include "runtime/channel.h"

#include <errno.h>
#include <sched.h>

enum {
    SENDERS = 4,
    ITEMS_EACH = 2000,
    CAPACITY = 7,
};

struct item {
    unsigned sender;
    unsigned number;
};

static struct context *context;
static struct channel *channel;
static unsigned received[SENDERS];
static unsigned faults;

static void receive(void *lane, void *bytes)
{
    const struct item *item = bytes;

    faults += !lane_is_current(lane) || item->number != received[item->sender];
    received[item->sender]++;
}

static void begin(enum context_kind kind, channel_receive *receiver)
{
    context = context_new(kind, 1);
    struct lane *lane = context_lane(context, 0);
    ck_assert_int_eq(channel_create(lane, sizeof(struct item), CAPACITY, receiver, lane, &channel),
                     0);
}

static void end(void)
{
    ck_assert_uint_eq(faults, 0);
    channel_destroy(channel);
    context_destroy(context);
}

static int send_number(unsigned sender, unsigned number)
{
    return channel_send(channel, &(struct item){sender, number});
}

START_TEST(a_full_channel_refuses_until_it_is_read)
{
    unsigned sent = 0;

    begin(CONTEXT_MANUAL, receive);
    for (unsigned round = 0; round < 3; round++) {
        for (unsigned i = 0; i < CAPACITY; i++)
            ck_assert_int_eq(send_number(0, sent++), 0);
        ck_assert_int_eq(send_number(0, sent), -EAGAIN);
        ck_assert_uint_eq(received[0], sent - CAPACITY);
        context_poll(context, UINT_MAX);
        ck_assert_uint_eq(received[0], sent);
    }
    end();
}

START_TEST(closing_refuses_new_items_and_delivers_the_old)
{
    begin(CONTEXT_DEDICATED, receive);
    for (unsigned i = 0; i < CAPACITY; i++)
        ck_assert_int_eq(send_number(0, i), 0);
    channel_close(channel);
    channel_close(channel);
    ck_assert_int_eq(send_number(0, CAPACITY), -EPIPE);
    context_run(context);
    ck_assert_uint_eq(received[0], CAPACITY);
    ck_assert_int_eq(send_number(0, CAPACITY), -EPIPE);
    end();
    channel_destroy(NULL);
}

static void send_next_and_receive(void *lane, void *bytes)
{
    unsigned next = received[0] + 1;

    if (next == 10 * CAPACITY)
        channel_close(channel);
    ck_assert_int_eq(send_number(0, next), next == 10 * CAPACITY ? -EPIPE : 0);
    receive(lane, bytes);
}

START_TEST(the_receiver_may_send_and_close)
{
    begin(CONTEXT_DEDICATED, send_next_and_receive);
    ck_assert_int_eq(send_number(0, 0), 0);
    context_run(context);
    ck_assert_uint_eq(received[0], 10UL * CAPACITY);
    end();
}

static void expect_both_items(struct task *task)
{
    (void)task;
    faults += received[0] != 2;
}

static void send_and_post_during_the_first(void *lane, void *bytes)
{
    static struct task later = {.run = expect_both_items};

    if (received[0] == 0) {
        ck_assert_int_eq(send_number(0, 1), 0);
        lane_post(lane, &later);
    }
    receive(lane, bytes);
}

START_TEST(a_later_task_does_not_overtake_an_item)
{
    begin(CONTEXT_DEDICATED, send_and_post_during_the_first);
    ck_assert_int_eq(send_number(0, 0), 0);
    context_run(context);
    end();
}

static struct sender {
    pthread_t thread;
    unsigned index;
    unsigned limit;
    unsigned accepted;
} senders[SENDERS];

static void *send_until_done(void *argument)
{
    struct sender *sender = argument;

    while (sender->accepted < sender->limit) {
        int error = send_number(sender->index, sender->accepted);
        if (error == 0)
            sender->accepted++;
        else if (error == -EAGAIN)
            sched_yield();
        else
            break;
    }
    return NULL;
}

static void run_senders(channel_receive *receiver, unsigned limit)
{
    struct work_guard guard;

    begin(CONTEXT_SHARED, receiver);
    work_guard_acquire(&guard, context);
    pthread_t runner = thread_lend(context);
    pthread_t second_runner = thread_lend(context);
    for (unsigned i = 0; i < SENDERS; i++) {
        senders[i] = (struct sender){.index = i, .limit = limit};
        senders[i].thread = thread_start(send_until_done, &senders[i]);
    }
    for (unsigned i = 0; i < SENDERS; i++)
        thread_join(senders[i].thread);
    work_guard_release(&guard);
    thread_join(runner);
    thread_join(second_runner);
    end();
}

START_TEST(items_from_many_threads_arrive_once_and_in_order)
{
    run_senders(receive, ITEMS_EACH);
    for (unsigned i = 0; i < SENDERS; i++)
        ck_assert_uint_eq(received[i], ITEMS_EACH);
}

static void receive_and_close_midway(void *lane, void *bytes)
{
    static unsigned total;

    receive(lane, bytes);
    if (++total == ITEMS_EACH)
        channel_close(channel);
}

START_TEST(a_close_among_senders_loses_no_accepted_item)
{
    run_senders(receive_and_close_midway, UINT_MAX);
    for (unsigned i = 0; i < SENDERS; i++)
        ck_assert_uint_eq(received[i], senders[i].accepted);
}

UNIT_SUITE(channel, a_full_channel_refuses_until_it_is_read,
           closing_refuses_new_items_and_delivers_the_old, the_receiver_may_send_and_close,
           a_later_task_does_not_overtake_an_item, items_from_many_threads_arrive_once_and_in_order,
           a_close_among_senders_loses_no_accepted_item);
