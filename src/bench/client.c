/* A client's socket, and what becomes of its messages. */
#include "bench/run.h"

#include "net/outgoing.h"
#include "net/socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

bool client_connect(struct client *client, int type, uint32_t events, watch_ready *ready)
{
    struct run *run = client->target->run;
    const struct address *address = client->target->address;
    bool is_unix = address->kind == ADDRESS_UNIX;
    union ip ip = address->ip;

    if (!is_unix)
        ip_set_port(&ip, (uint16_t)(address->port + client->index % address->port_count));
    int result = is_unix ? socket_connect_unix(address->name)
                         : outgoing_connect(&ip, type, &(struct ip_list){0}, false);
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

static void end_message(struct client *client, struct message *message)
{
    message->due_ns = 0;
    client->in_flight--;
    client->target->run->in_flight--;
}

void client_completed(struct client *client, struct message *message, uint64_t now_ns)
{
    struct run *run = client->target->run;

    if (run->phase != PHASE_WARMING)
        histogram_add(&client->target->latency, now_ns - message->due_ns);
    run->last_reply_ns = now_ns;
    end_message(client, message);
}

void client_lost(struct client *client, struct message *message)
{
    client->target->lost += client->target->run->phase != PHASE_WARMING;
    end_message(client, message);
}

void client_note_error(struct client *client, const char *cause)
{
    if (client->target->errors++ == 0)
        snprintf(client->target->first_error, sizeof client->target->first_error, "%s", cause);
}

void client_failed(struct client *client, const char *cause)
{
    struct run *run = client->target->run;

    client_note_error(client, cause);
    client_disconnect(client);
    run->in_flight -= client->in_flight;
    client->in_flight = 0;
    client->dead = true;
    client->target->alive--;
}
