/* Messages over UDP. Each names its place among those in flight; the rest is of the pattern. */
#include "bench/run.h"

#include "base/macros.h"
#include "net/failure.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

struct header {
    uint32_t place;
    uint32_t serial;
};

static const char *body_of(const struct client *client, uint32_t serial)
{
    return pattern_at(&client->target->run->pattern, client->position + serial * 31ULL);
}

static void check(struct client *client, const char *bytes, size_t size, uint64_t now_ns)
{
    const struct options *options = client->target->run->options;
    struct header header = {0};

    memcpy(&header, bytes, MIN(size, sizeof header));
    if (size != options->size || header.place >= options->depth ||
        memcmp(bytes + sizeof header, body_of(client, header.serial), size - sizeof header) != 0 ||
        (int32_t)(header.serial - (uint32_t)client->issued) > 0) {
        client_note_error(client, "a datagram came back altered");
        return;
    }
    /* Otherwise it is a copy, or comes after it was counted as lost. */
    struct message *message = &client->messages[header.place];
    if (message->due_ns != 0 && message->serial == header.serial)
        client_completed(client, message, now_ns);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct client *client = CONTAINER_OF(watch, struct client, stream.watch);
    struct udp_rx *udp_rx = client->target->run->udp_rx;
    const struct udp_message *messages;
    int error = events & EPOLLERR ? failure_take_icmp(watch->fd).error : 0;
    int count = error ? error : udp_rx_receive(udp_rx, watch->fd, &client->rx_hint, &messages);
    uint64_t now_ns = uv_hrtime();

    for (int i = 0; !error && i < count; i++) {
        const struct datagram_run *run = &messages[i].run;
        for (size_t k = 0, offset = 0; k < datagram_run_count(run); k++, offset += run->segment)
            check(client, run->bytes + offset, MIN(run->segment, run->size - offset), now_ns);
    }
    udp_rx_clear(udp_rx);
    if (count < 0 && count != -EAGAIN && count != -EINTR)
        client_failed(client, strerror(-count));
    client_refill(client, now_ns);
}

/* What was not sent is counted as lost when its time is up. */
static void send_failed(struct udp_path *path, int error, size_t dropped)
{
    (void)dropped;
    if (error != -EAGAIN && error != -ENOBUFS)
        client_note_error(CONTAINER_OF(path, struct client, path), strerror(-error));
}

/* `written` counts the bytes that wait in the buffer. */
static void flush(struct client *client)
{
    struct run *run = client->target->run;

    if (client->written == 0)
        return;
    struct datagram_run waiting = {run->buffer, (size_t)client->written, (size_t)run->options->size,
                                   0};
    udp_tx_add(run->udp_tx, &client->path, &waiting, NULL);
    udp_tx_flush(run->udp_tx);
    client->written = 0;
}

static void issue(struct client *client, uint64_t due_ns, uint64_t now_ns)
{
    struct run *run = client->target->run;
    size_t size = (size_t)run->options->size;
    struct header header = {.serial = (uint32_t)++client->issued};

    if (client->stream.watch.fd < 0) {
        if (!client_connect(client, SOCK_DGRAM, EPOLLIN, on_ready))
            return;
        client->path = (struct udp_path){
            .fd = client->stream.watch.fd,
            .refused_segment = !run->options->segment,
            .failed = send_failed,
        };
    }
    while (client->messages[header.place].due_ns != 0)
        header.place++;
    client->messages[header.place] = (struct message){due_ns, now_ns, header.serial};

    if (client->written + size > PATTERN_SPAN)
        flush(client);
    char *bytes = mempcpy(run->buffer + client->written, &header, sizeof header);
    memcpy(bytes, body_of(client, header.serial), size - sizeof header);
    client->written += size;
}

static void expire(struct client *client, uint64_t before_ns)
{
    for (uint64_t i = 0; i < client->target->run->options->depth; i++)
        if (client->messages[i].due_ns != 0 && client->messages[i].sent_ns < before_ns)
            client_lost(client, &client->messages[i]);
}

const struct carrier datagram_carrier = {issue, flush, expire};
