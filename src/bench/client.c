/* A client's socket, and what becomes of its messages. */
#include "bench/run.h"

#include "net/outgoing.h"
#include "net/socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

bool client_connect(struct client *client, int type, uint32_t events, watch_ready *ready)
{
    struct run *run = client->target->run;
    const struct address *address = client->target->address;
    bool is_unix = address->kind == ADDRESS_UNIX;
    union ip ip = address->ip;

    if (!is_unix)
        ip_set_port(&ip, (uint16_t)(address->port + client->index % address->port_count));
    int result = is_unix ? socket_connect_unix(address->name)
                         : outgoing_connect(&ip, type, &(struct outgoing){0}, false);
    if (result >= 0) {
        stream_init(&client->stream, result, is_unix);
        result = watch_start(run->lane, &client->stream.watch, events, ready);
    }
    if (result == 0 && run->tls) {
        client->tls = bench_tls_open(run->tls, client->stream.watch.fd, address,
                                     run->options->size * run->options->depth);
        result = client->tls ? 0 : -ENOMEM;
    }
    if (is_unix && result == -EAGAIN)
        run_retry(run);
    else if (result < 0)
        client_failed(client, strerror(-result));
    return result == 0;
}

void client_disconnect(struct client *client)
{
    if (client->tls)
        bench_tls_close(client->tls);
    client->tls = NULL;
    stream_close(&client->stream, client->target->run->lane, false);
}

static void add_to(struct tally *tally, const struct tally *more)
{
    tally->completed += more->completed;
    tally->lost += more->lost;
    tally->not_sent += more->not_sent;
    tally->latency_ns += more->latency_ns;
    tally->jitter_ns += more->jitter_ns;
    tally->jitter_count += more->jitter_count;
}

static void count(struct target *target, struct interval *interval, const struct tally *outcome)
{
    if (target->run->phase != PHASE_WARMING)
        add_to(&target->tally, outcome);
    if (interval)
        add_to(&interval->tallies[target - target->run->targets], outcome);
}

static struct interval *interval_at(struct run *run, uint64_t now_ns)
{
    return run->phase == PHASE_MEASURING ? intervals_at(&run->intervals, run->options, now_ns)
                                         : NULL;
}

void client_begin_message(struct client *client, struct message *place, uint64_t due_ns,
                          uint64_t now_ns)
{
    struct run *run = client->target->run;

    *place = (struct message){
        .due_ns = due_ns,
        .sent_ns = now_ns,
        .interval = interval_at(run, now_ns),
        .serial = (uint32_t)++client->issued,
    };
    if (place->interval)
        place->interval->in_flight++;
    client->in_flight++;
    run->in_flight++;
}

void client_skip_message(struct client *client, uint64_t now_ns)
{
    count(client->target, interval_at(client->target->run, now_ns), &(struct tally){.not_sent = 1});
}

static void end_message(struct client *client, struct message *message, const struct tally *outcome)
{
    count(client->target, message->interval, outcome);
    if (message->interval)
        message->interval->in_flight--;
    message->due_ns = 0;
    client->in_flight--;
    client->target->run->in_flight--;
}

void client_completed(struct client *client, struct message *message, uint64_t now_ns)
{
    struct run *run = client->target->run;
    struct tally outcome = {.completed = 1, .latency_ns = (double)(now_ns - message->due_ns)};
    uint64_t last_ns = client->round_trip_ns;
    uint64_t this_ns = now_ns - message->sent_ns;

    if (run->phase != PHASE_WARMING) {
        histogram_add(&client->target->latency, now_ns - message->due_ns);
        outcome.jitter_count = last_ns > 0;
        outcome.jitter_ns =
            last_ns > 0 ? (double)(MAX(last_ns, this_ns) - MIN(last_ns, this_ns)) : 0;
        client->round_trip_ns = this_ns;
    }
    run->last_reply_ns = now_ns;
    end_message(client, message, &outcome);
}

void client_lost(struct client *client, struct message *message)
{
    bool counts = client->target->run->phase == PHASE_MEASURING;

    end_message(client, message,
                &(struct tally){.lost = counts && !message->is_unsent,
                                .not_sent = counts && message->is_unsent});
}

void client_note_error(struct client *client, const char *cause)
{
    if (client->target->errors++ == 0)
        snprintf(client->target->first_error, sizeof client->target->first_error, "%s", cause);
}

void client_failed(struct client *client, const char *cause)
{
    client_note_error(client, cause);
    client_disconnect(client);
    for (struct message *message = client->messages; client->in_flight > 0; message++)
        if (message->due_ns != 0)
            client_lost(client, message);
    client->dead = true;
    client->target->alive--;
}
