#include "bench/run.h"

#include "base/macros.h"
#include "bench/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/timerfd.h>

#define SECOND_NS 1000000000

enum {
    SWEEP_MS = 50,
    /* Connecting all at once would overflow the server's backlog. */
    STARTING_AT_ONCE = 64,
};

static uint64_t due_at(const struct run *run, uint64_t message)
{
    return run->origin_ns + (uint64_t)((double)message * SECOND_NS / (double)run->options->rate);
}

/* When the client's next message is due, or 0 if it has none to send yet. */
static uint64_t next_due(const struct client *client, uint64_t now_ns)
{
    const struct run *run = client->target->run;
    const struct options *options = run->options;

    if (run->interrupted || run->turn_is_over || client->target != run->current)
        return 0;
    if (run->phase != PHASE_MEASURING)
        return client->phase_issued == 0 && client->index < run->next ? now_ns : 0;
    if (options->rate == 0)
        return now_ns < run->turn_ends_ns && client->target->issued < options->count ? now_ns : 0;

    uint64_t message = client->phase_issued * options->connections + client->index;
    return message < client->target->issued ? due_at(run, message) : 0;
}

static void send_due(struct client *client, uint64_t now_ns)
{
    struct run *run = client->target->run;
    struct message *place;
    uint64_t due_ns;

    if (run->options->segment && client->in_flight > 0)
        return;
    while (!client->dead && (due_ns = next_due(client, now_ns)) &&
           (place = run->carrier->find_place(client))) {
        client->phase_issued++;
        client->target->issued += run->phase == PHASE_MEASURING && run->options->rate == 0;
        /* A server that is slower than the rate would otherwise draw the run out without end. */
        if (now_ns - due_ns > run->options->timeout_ns) {
            client_skip_message(client, now_ns);
            continue;
        }
        client_begin_message(client, place, due_ns, now_ns);
        run->carrier->issue(client, place);
    }
    if (!client->dead)
        run->carrier->flush(client);
}

static void advance(struct run *run, uint64_t now_ns)
{
    /* A silent server would cost a time-out for each group of clients. */
    bool is_silent = now_ns > run->last_reply_ns + run->options->timeout_ns;

    while (run->phase != PHASE_MEASURING && (run->in_flight < STARTING_AT_ONCE || is_silent) &&
           run->next < run->options->connections)
        send_due(&run->current->clients[run->next++], now_ns);
    if (run->in_flight == 0 && !run->more_due && !run->turn_is_over) {
        run->turn_is_over = true;
        lane_post(run->lane, &run->turn_over);
    }
}

void client_refill(struct client *client, uint64_t now_ns)
{
    send_due(client, now_ns);
    advance(client->target->run, now_ns);
}

/* Lets the messages go whose time has come. The lane's timers are too coarse for this. */
static void on_pace(struct watch *watch, uint32_t events)
{
    struct run *run = CONTAINER_OF(watch, struct run, pace);
    struct target *target = run->current;
    uint64_t now_ns = uv_hrtime();

    (void)events;
    while (run->more_due) {
        uint64_t due_ns = MIN(due_at(run, target->issued), run->turn_ends_ns);
        if (run->interrupted || target->alive == 0 || target->issued == run->options->count ||
            (due_ns == run->turn_ends_ns && due_ns <= now_ns)) {
            run->more_due = false;
        } else if (due_ns > now_ns) {
            struct itimerspec when = {
                .it_value = {(time_t)(due_ns / SECOND_NS), (long)(due_ns % SECOND_NS)}};
            timerfd_settime(watch->fd, TFD_TIMER_ABSTIME, &when, NULL);
            break;
        } else {
            struct client *client = &target->clients[target->issued++ % run->options->connections];
            if (client->dead)
                client_skip_message(client, now_ns);
            send_due(client, now_ns);
        }
    }
    advance(run, now_ns);
}

static void begin_turn(struct run *run, enum phase phase, struct target *target)
{
    const struct options *options = run->options;
    uint64_t now_ns = uv_hrtime();

    run->phase = phase;
    run->current = target;
    run->next = 0;
    run->turn_is_over = false;
    run->turn_began_ns = run->last_reply_ns = now_ns;
    for (uint64_t i = 0; i < options->connections && target->scheduled_ns == 0; i++)
        target->clients[i].phase_issued = 0;

    if (phase == PHASE_MEASURING) {
        uint64_t length_ns = MIN(options->slice_ns, options->duration_ns - target->scheduled_ns);
        length_ns = MIN(length_ns, UINT64_MAX - now_ns);
        if (run->intervals.began_ns == 0)
            run->intervals.began_ns = now_ns;
        run->origin_ns = now_ns - target->scheduled_ns;
        target->scheduled_ns += length_ns;
        run->turn_ends_ns = now_ns + length_ns;
        run->more_due = options->rate > 0;
        for (uint64_t i = 0; i < options->connections && !run->more_due; i++)
            send_due(&target->clients[i], uv_hrtime());
    }
    on_pace(&run->pace, 0);
}

static void finish(struct run *run)
{
    timer_cancel(run->lane, &run->sweep);
    timer_cancel(run->lane, &run->retry);
    watch_close(run->lane, &run->pace);
    for (unsigned t = 0; t < run->options->target_count; t++)
        for (uint64_t i = 0; i < run->options->connections; i++)
            client_disconnect(&run->targets[t].clients[i]);
    intervals_print(&run->intervals, run->options, UINT64_MAX);
    report_clear_progress();
    lane_post(run->lane, run->finished);
}

static bool has_work(const struct run *run, const struct target *target)
{
    return target->alive > 0 && target->scheduled_ns < run->options->duration_ns &&
           target->issued < run->options->count;
}

static void measure_next(struct run *run)
{
    unsigned count = run->options->target_count;
    size_t current = (size_t)(run->current - run->targets);

    for (unsigned step = 1; step <= count; step++) {
        struct target *target = &run->targets[(current + step) % count];
        if (has_work(run, target)) {
            begin_turn(run, PHASE_MEASURING, target);
            return;
        }
    }
    finish(run);
}

static void end_hold(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, hold);

    run->interrupted = false; /* which ended only the wait */
    begin_turn(run, PHASE_CHECKING, run->targets);
}

/* A server's silence counts for as long as there was more to send to it. */
static uint64_t measured_until_ns(const struct run *run)
{
    uint64_t issued = run->current->issued;
    uint64_t asked_until_ns = issued < run->options->count ? uv_hrtime()
                              : run->options->rate > 0     ? due_at(run, issued)
                                                           : 0;

    return MAX(run->last_reply_ns, MIN(asked_until_ns, run->turn_ends_ns));
}

static void end_turn(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, turn_over);
    struct target *target = run->current;
    bool was_last = target == &run->targets[run->options->target_count - 1];

    if (run->phase == PHASE_MEASURING) {
        target->elapsed_ns += measured_until_ns(run) - run->turn_began_ns;
        /* Takes in what was due but still waiting to be sent. */
        target->tally.not_sent = target->issued - target->tally.completed - target->tally.lost;
    } else if (run->phase == PHASE_CHECKING) {
        target->elapsed_ns = run->last_reply_ns - run->turn_began_ns;
    }

    if (run->interrupted || (run->phase == PHASE_CHECKING && was_last)) {
        finish(run);
    } else if (run->phase != PHASE_MEASURING && !was_last) {
        begin_turn(run, run->phase, target + 1);
    } else if (run->options->mode == MODE_IDLE) {
        run->phase = PHASE_HOLDING;
        timer_start(run->lane, &run->hold,
                    report_holding(run) ? run->options->duration_ns / 1000000 : 0, end_hold);
    } else {
        measure_next(run);
    }
}

static void visit_waiting(struct run *run)
{
    uint64_t now_ns = uv_hrtime();

    for (uint64_t i = 0; i < run->options->connections && run->in_flight > 0; i++) {
        struct client *client = &run->current->clients[i];
        if (client->in_flight > 0) {
            run->carrier->expire(client, now_ns - MIN(run->options->timeout_ns, now_ns));
            client_refill(client, now_ns);
        }
    }
}

static void sweep(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, sweep);

    visit_waiting(run);
    intervals_print(&run->intervals, run->options, uv_hrtime());
    report_progress(run, uv_hrtime());
    timer_start(run->lane, timer, SWEEP_MS, sweep);
}

static void retry(struct timer *timer)
{
    visit_waiting(CONTAINER_OF(timer, struct run, retry));
}

void run_retry(struct run *run)
{
    if (!timer_is_armed(&run->retry))
        timer_start(run->lane, &run->retry, 0, retry);
}

void run_start(struct run *run)
{
    run->began_ns = uv_hrtime();
    run->turn_over.run = end_turn;
    if (watch_start(run->lane, &run->pace, EPOLLIN | EPOLLET, on_pace) < 0) {
        finish(run);
        return;
    }
    timer_start(run->lane, &run->sweep, SWEEP_MS, sweep);
    begin_turn(run, PHASE_WARMING, run->targets);
}

void run_interrupt(struct run *run)
{
    run->interrupted = true;
    if (run->phase == PHASE_HOLDING)
        timer_start(run->lane, &run->hold, 0, end_hold);
    else if (run->more_due)
        on_pace(&run->pace, 0);
}

static int open_target(struct run *run, unsigned index)
{
    const struct options *options = run->options;
    struct target *target = &run->targets[index];
    size_t messages_size = (size_t)options->places * sizeof(struct message);
    size_t history_size = options->mode == MODE_UDP ? datagram_history_bytes(options) : 0;
    struct client *clients =
        calloc((size_t)options->connections, sizeof *clients + messages_size + history_size);
    if (!clients)
        return -ENOMEM;

    struct message *messages = (struct message *)(clients + options->connections);
    uint8_t *histories = (uint8_t *)(messages + options->connections * options->places);
    target->run = run;
    target->address = &options->targets[index];
    target->clients = clients;
    target->alive = options->connections;
    for (uint64_t i = 0; i < options->connections; i++)
        clients[i] = (struct client){
            .target = target,
            .index = i,
            .position = (i * TARGETS_MAX + index) * 7919,
            .messages = messages + i * options->places,
            .returned = histories + i * history_size,
            .stream.watch.fd = -1,
        };
    return 0;
}

int run_open(struct run *run)
{
    run->carrier = run->options->mode == MODE_UDP ? &datagram_carrier : &stream_carrier;
    run->targets = calloc(run->options->target_count, sizeof *run->targets);
    run->udp_rx = udp_rx_create();
    run->udp_tx = udp_tx_create();
    run->buffer = malloc(PATTERN_SPAN);
    run->tls = run->options->tls ? bench_tls_create() : NULL;
    if (!run->targets || !run->udp_rx || !run->udp_tx || !run->buffer ||
        (run->options->tls && !run->tls))
        return -ENOMEM;
    run->pace.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

    int error = run->pace.fd < 0 ? -errno : pattern_create(&run->pattern);
    if (!error)
        memcpy(run->pattern.bytes, run->options->hello, run->options->hello_size);
    for (unsigned i = 0; i < run->options->target_count && !error; i++)
        error = open_target(run, i);
    return error;
}

void run_close(struct run *run)
{
    for (unsigned i = 0; run->targets && i < run->options->target_count; i++)
        free(run->targets[i].clients);
    free(run->targets);
    udp_rx_destroy(run->udp_rx);
    udp_tx_destroy(run->udp_tx);
    free(run->buffer);
    bench_tls_destroy(run->tls);
}
