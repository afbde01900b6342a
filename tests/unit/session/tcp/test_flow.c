/* The test writes at `sender` and reads at `receiver`, and the flow lies between the two. */
#include "support.h"
#include "unit.h"

#include "net/socket.h"
#include "session/tcp/flow.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    KIB = 1024,
    BUDGET = 10,
    READS_PER_WAKE_UP = 4,
    FAIRNESS_MS = 20,
    TAIL_READS = 4,
};

static struct quotas quotas = {.of[RESOURCE_DESCRIPTORS].capacity = BUDGET};
static struct share share = {.quotas = &quotas};
static struct lane_state here;
static unsigned descriptors;

static struct flow flow;
static struct stream source;
static struct stream sink;
static int sender;
static int receiver;

static size_t sent;
static size_t delivered;
static size_t received;

/* Returns the far end. */
static int open_stream(struct stream *stream, int family)
{
    int fds[2];

    if (family == AF_UNIX)
        ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    else
        loopback_pair(fds);
    ck_assert_int_eq(fcntl(fds[0], F_SETFL, O_NONBLOCK), 0);
    stream_init(stream, fds[0], family == AF_UNIX);
    return fds[1];
}

/* What is written to a unix socket can be read at once, so only resets need AF_INET. */
static void begin(struct lane *lane, int source_family, int sink_family)
{
    signal(SIGPIPE, SIG_IGN);
    descriptors = open_descriptors();
    here.lane = lane;
    here.pipes = (struct pipe_pool){.lane = lane, .share = &share};
    sender = open_stream(&source, source_family);
    receiver = open_stream(&sink, sink_family);
}

static void end(void)
{
    flow_clear(&flow, &here);
    pipe_pool_clear(&here.pipes);
    stream_close(&source, here.lane, false);
    stream_close(&sink, here.lane, false);
    close(sender);
    close(receiver);
    ck_assert_int_eq(share.held[RESOURCE_DESCRIPTORS], 0);
    ck_assert_uint_eq(open_descriptors(), descriptors);
}

static void deny_pipes(void)
{
    quotas.of[RESOURCE_DESCRIPTORS].capacity = 0;
}

static void narrow_sink(void)
{
    ck_assert_int_eq(setsockopt(sink.watch.fd, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)), 0);
}

static void reset(int *fd)
{
    socket_reset_on_close(*fd, true);
    close(*fd);
    *fd = -1;
}

static char byte_at(size_t offset)
{
    return (char)(offset % 251);
}

static void send_more(size_t size)
{
    static char bytes[256 * KIB];

    for (size_t i = 0; i < size; i++)
        bytes[i] = byte_at(sent + i);
    ck_assert_int_eq(send(sender, bytes, size, MSG_DONTWAIT), (ssize_t)size);
    sent += size;
}

static void receive_delivered(void)
{
    char bytes[16 * KIB];

    while (received < delivered) {
        ssize_t count = read(receiver, bytes, sizeof bytes);
        ck_assert_int_gt(count, 0);
        for (ssize_t i = 0; i < count; i++, received++)
            if (bytes[i] != byte_at(received))
                ck_abort_msg("byte %zu is wrong", received);
    }
    ck_assert_uint_eq(received, delivered);
}

/* Waits for the event, and tells the stream as a watch would. poll has the bits of epoll. */
static void await(struct stream *stream, short event)
{
    struct pollfd wanted = {.fd = stream->watch.fd, .events = event};

    ck_assert_int_eq(poll(&wanted, 1, -1), 1);
    wanted.events = POLLIN | POLLOUT | POLLRDHUP;
    ck_assert_int_eq(poll(&wanted, 1, 0), 1);
    stream_note(stream, (uint32_t)wanted.revents);
}

static struct flow_progress pump(void)
{
    struct flow_progress progress = flow_pump(&flow, &source, &sink, &here);

    ck_assert(!flow.has_pipe || flow.pipe);
    delivered += progress.delivered;
    return progress;
}

static struct flow_progress relay(size_t size)
{
    send_more(size);
    await(&source, POLLIN);
    return pump();
}

/* Reads at the far end until the flow has nothing more to give. */
static void drain(void)
{
    do {
        receive_delivered();
        await(&sink, POLLOUT);
        pump();
    } while (flow.state == FLOW_OPEN && (flow_holds_bytes(&flow) || source.readable));
    receive_delivered();
}

LANE_TEST(small_message_is_copied_at_once_and_nothing_is_kept)
{
    begin(lane, AF_UNIX, AF_UNIX);
    ck_assert(!flow_can_move(&flow, &source, &sink));
    struct flow_progress progress = relay(100);
    ck_assert(progress.delivered == 100 && !progress.unfinished);
    ck_assert(flow.state == FLOW_OPEN && !flow.splicing && !flow_holds_bytes(&flow));
    ck_assert(!flow_can_move(&flow, &source, &sink));
    ck_assert_uint_eq(here.small_message_ms, lane_now_ms(lane));
    receive_delivered();
    end();
}

LANE_TEST(backlog_pauses_reading_and_goes_out_in_order)
{
    begin(lane, AF_UNIX, AF_UNIX);
    deny_pipes();
    narrow_sink();
    ck_assert(!relay(60 * KIB).unfinished);
    ck_assert_ptr_nonnull(flow.backlog);
    ck_assert_uint_eq(delivered + flow.backlog->size - flow.backlog->written, sent);

    ck_assert_uint_eq(relay(100).delivered, 0);
    ck_assert(stream_has_unread(&source) && !flow_can_move(&flow, &source, &sink));
    drain();
    ck_assert_uint_eq(received, sent);
    ck_assert_int_eq(flow.state, FLOW_OPEN);
    end();
}

LANE_TEST(end_waits_behind_the_backlog_and_is_left_to_the_caller)
{
    begin(lane, AF_UNIX, AF_UNIX);
    narrow_sink();
    send_more(60 * KIB);
    shutdown(sender, SHUT_WR);
    await(&source, POLLRDHUP);
    pump();
    ck_assert(flow.state == FLOW_OPEN && flow.backlog);
    drain();
    ck_assert(flow.state == FLOW_ENDED && received == sent);
    ck_assert(!flow_can_move(&flow, &source, &sink));
    ck_assert(recv(receiver, &(char){0}, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN);
    end();
}

LANE_TEST(reset_cuts_the_flow_after_the_bytes_before_it)
{
    begin(lane, AF_INET, AF_UNIX);
    send_more(100);
    await(&source, POLLIN);
    reset(&sender);
    await(&source, POLLERR);
    drain();
    ck_assert(flow.state == FLOW_CUT && source.fault == STREAM_RESET);
    ck_assert_uint_eq(received, 100);
    end();
}

LANE_TEST(reset_behind_a_clean_end_cuts_nothing)
{
    begin(lane, AF_INET, AF_UNIX);
    send_more(100);
    shutdown(sender, SHUT_WR);
    ck_assert_int_eq(poll(&(struct pollfd){source.watch.fd, POLLRDHUP, 0}, 1, -1), 1);
    reset(&sender);
    await(&source, POLLERR);
    drain();
    ck_assert(flow.state == FLOW_ENDED && source.fault == STREAM_GONE);
    ck_assert_uint_eq(received, 100);
    end();
}

LANE_TEST(sink_that_fails_breaks_the_flow_and_drops_the_backlog)
{
    begin(lane, AF_UNIX, AF_UNIX);
    narrow_sink();
    relay(60 * KIB);
    ck_assert_ptr_nonnull(flow.backlog);
    reset(&receiver);
    await(&sink, POLLHUP);
    ck_assert_uint_eq(pump().delivered, 0);
    ck_assert(flow.state == FLOW_BROKEN && !flow_holds_bytes(&flow));
    end();
}

LANE_TEST(sink_that_is_reset_breaks_a_quiet_flow)
{
    begin(lane, AF_UNIX, AF_INET);
    reset(&receiver);
    await(&sink, POLLERR);
    pump();
    ck_assert(flow.state == FLOW_BROKEN && sink.fault == STREAM_RESET);
    end();
}

LANE_TEST(splicing_begins_at_16_kib_and_ends_below_8)
{
    static const struct {
        size_t size;
        bool splicing;
    } steps[] = {{16 * KIB - 1, false}, {16 * KIB, true}, {8 * KIB, true}, {8 * KIB - 1, false}};

    begin(lane, AF_UNIX, AF_UNIX);
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        ck_assert_uint_eq(relay(steps[i].size).delivered, steps[i].size);
        ck_assert_int_eq(flow.splicing, steps[i].splicing);
        ck_assert(!flow.has_pipe);
        receive_delivered();
    }
    ck_assert_uint_eq(here.pipes.count, 1);
    end();
}

LANE_TEST(flow_copies_when_no_pipe_is_to_be_had)
{
    begin(lane, AF_UNIX, AF_UNIX);
    deny_pipes();
    relay(100 * KIB);
    drain();
    ck_assert(received == sent && here.pipes.count == 0);
    end();
}

/* Some kernels let one splice overfill a unix socket's buffer, so it may take several. */
static void hold_bytes_in_pipe(void)
{
    narrow_sink();
    flow.splicing = true;
    while (!flow_holds_bytes(&flow))
        relay(60 * KIB);
    ck_assert(flow.has_pipe);
    ck_assert_uint_eq(delivered + flow.pipe->size, sent);
}

LANE_TEST(pipe_is_kept_only_while_bytes_wait_in_it)
{
    begin(lane, AF_UNIX, AF_UNIX);
    hold_bytes_in_pipe();
    ck_assert_uint_eq(relay(100).delivered, 0);
    drain();
    ck_assert(received == sent && !flow.has_pipe && here.pipes.spare);
    end();
}

LANE_TEST(bytes_move_from_a_pipe_to_a_backlog)
{
    begin(lane, AF_UNIX, AF_UNIX);
    hold_bytes_in_pipe();
    ck_assert(flow_empty_pipe(&flow, &here));
    ck_assert(flow.backlog && !flow.has_pipe && here.pipes.spare);
    ck_assert(flow_empty_pipe(&flow, &here));
    drain();
    ck_assert_uint_eq(received, sent);
    end();
}

LANE_TEST(pipe_of_a_broken_flow_is_not_lent_again)
{
    begin(lane, AF_UNIX, AF_UNIX);
    hold_bytes_in_pipe();
    reset(&receiver);
    await(&sink, POLLHUP);
    pump();
    ck_assert(flow.state == FLOW_BROKEN && here.pipes.count == 0);
    end();
}

LANE_TEST(large_flow_takes_small_steps_just_after_a_small_message)
{
    begin(lane, AF_UNIX, AF_UNIX);
    flow.splicing = true;
    here.small_message_ms = lane_now_ms(lane) - (FAIRNESS_MS - 1);
    struct flow_progress progress = relay(100 * KIB);
    ck_assert(progress.unfinished && progress.delivered <= 64 * KIB);
    drain();

    here.small_message_ms = lane_now_ms(lane) - FAIRNESS_MS;
    progress = relay(100 * KIB);
    ck_assert(!progress.unfinished && progress.delivered == 100 * KIB);
    receive_delivered();
    end();
}

LANE_TEST(short_reads_just_after_a_large_one_are_no_small_messages)
{
    begin(lane, AF_UNIX, AF_UNIX);
    deny_pipes();
    relay(20 * KIB);
    for (int i = 0; i < TAIL_READS; i++)
        ck_assert_uint_eq(relay(100).delivered, 100);
    ck_assert_uint_eq(here.small_message_ms, 0);
    relay(100);
    ck_assert_uint_eq(here.small_message_ms, lane_now_ms(lane));
    receive_delivered();
    end();
}

/* A layer that gives one byte a read, and is finished once `finished` is set. */
static bool finished;

static ssize_t read_one_byte(struct stream *stream, void *buffer, size_t size)
{
    (void)size;
    return stream_read_raw(stream, buffer, 1);
}

static bool finish_when_told(struct stream *stream)
{
    stream->writable = finished;
    return finished;
}

static void flush_nothing(struct stream *stream)
{
    (void)stream;
}

static void close_nothing(struct stream *stream, bool reset)
{
    (void)stream;
    (void)reset;
}

static const struct layer_calls calls = {.read = read_one_byte,
                                         .write = stream_write_raw,
                                         .flush = flush_nothing,
                                         .finish = finish_when_told,
                                         .close = close_nothing};
static struct layer layer = {.calls = &calls};

LANE_TEST(wake_up_ends_after_its_reads_unless_a_layer_holds_input)
{
    begin(lane, AF_UNIX, AF_UNIX);
    source.layer = &layer;
    struct flow_progress progress = relay(20);
    ck_assert(progress.unfinished && progress.delivered == READS_PER_WAKE_UP);
    layer.has_more = true;
    progress = pump();
    ck_assert(!progress.unfinished && progress.delivered == 20 - READS_PER_WAKE_UP);
    receive_delivered();
    end();
}

LANE_TEST(sink_with_a_layer_is_never_spliced_and_delays_the_end)
{
    begin(lane, AF_UNIX, AF_UNIX);
    sink.layer = &layer;
    ck_assert_uint_eq(relay(20 * KIB).delivered, 20 * KIB);
    ck_assert(!flow.splicing);
    shutdown(sender, SHUT_WR);
    await(&source, POLLRDHUP);
    pump();
    ck_assert(flow.state == FLOW_OPEN && flow.ending);
    finished = true;
    drain();
    ck_assert(flow.state == FLOW_ENDED && !flow_holds_bytes(&flow));
    end();
}

UNIT_SUITE(flow, small_message_is_copied_at_once_and_nothing_is_kept,
           backlog_pauses_reading_and_goes_out_in_order,
           end_waits_behind_the_backlog_and_is_left_to_the_caller,
           reset_cuts_the_flow_after_the_bytes_before_it, reset_behind_a_clean_end_cuts_nothing,
           sink_that_fails_breaks_the_flow_and_drops_the_backlog,
           sink_that_is_reset_breaks_a_quiet_flow, splicing_begins_at_16_kib_and_ends_below_8,
           flow_copies_when_no_pipe_is_to_be_had, pipe_is_kept_only_while_bytes_wait_in_it,
           bytes_move_from_a_pipe_to_a_backlog, pipe_of_a_broken_flow_is_not_lent_again,
           large_flow_takes_small_steps_just_after_a_small_message,
           short_reads_just_after_a_large_one_are_no_small_messages,
           wake_up_ends_after_its_reads_unless_a_layer_holds_input,
           sink_with_a_layer_is_never_spliced_and_delays_the_end);
