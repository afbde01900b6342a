/* Messages over UDP. Each names its place among those in flight; the rest is of the pattern. */
#include "bench/run.h"

#include "base/macros.h"
#include "net/failure.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    IPV4_HEADERS_BYTES = 28, /* with UDP's */
    IPV6_HEADERS_BYTES = 48,
};

struct header {
    uint32_t place;
    uint32_t serial;
};

static const char *body_of(const struct client *client, uint32_t serial)
{
    return pattern_at(&client->target->run->pattern, client->position + serial * 31ULL);
}

size_t datagram_history_bytes(const struct options *options)
{
    return (size_t)MAX(options->places, RETURNED_HISTORY) / CHAR_BIT + 1;
}

/* Returns what the bit was. Of a datagram that is too old to have one, nothing is known. */
static bool set_returned(struct client *client, uint64_t serial, bool returned)
{
    uint64_t bits = datagram_history_bytes(client->target->run->options) * CHAR_BIT;
    uint8_t *byte = &client->returned[serial % bits / CHAR_BIT];
    uint8_t mask = (uint8_t)(1 << serial % CHAR_BIT);
    bool was_set = *byte & mask;

    if (client->issued - serial >= bits)
        return false;
    *byte = returned ? *byte | mask : *byte & (uint8_t)~mask;
    return was_set;
}

static void check(struct client *client, const char *bytes, size_t size, uint64_t now_ns)
{
    struct target *target = client->target;
    const struct options *options = target->run->options;
    struct header header = {0};

    memcpy(&header, bytes, MIN(size, sizeof header));
    uint32_t age = (uint32_t)client->issued - header.serial;
    if (size != options->size || header.place >= options->places ||
        memcmp(bytes + sizeof header, body_of(client, header.serial), size - sizeof header) != 0 ||
        age > INT32_MAX || age >= client->issued) {
        client_note_error(client, "a datagram came back altered");
        return;
    }
    uint64_t serial = client->issued - age;
    struct message *message = &client->messages[header.place];

    /* The first datagram of a flow is its warm-up. */
    if (set_returned(client, serial, true))
        target->duplicated += serial > 1;
    /* Otherwise it is a copy, or comes after it was counted as lost. */
    if (message->due_ns != 0 && message->serial == header.serial) {
        target->reordered += serial < client->highest_returned;
        client->highest_returned = MAX(client->highest_returned, serial);
        client_completed(client, message, now_ns);
    }
}

static bool is_ipv6(const struct client *client)
{
    return client->target->address->ip.sa.sa_family == AF_INET6;
}

static void fail_as_too_large(struct client *client)
{
    int fd = client->stream.watch.fd;
    int mtu = 0;
    char cause[sizeof client->target->first_error];

    getsockopt(fd, is_ipv6(client) ? IPPROTO_IPV6 : IPPROTO_IP, is_ipv6(client) ? IPV6_MTU : IP_MTU,
               &mtu, &(socklen_t){sizeof mtu});
    snprintf(cause, sizeof cause, "the path's MTU is %d bytes; lower --size to %d", mtu,
             mtu - (is_ipv6(client) ? IPV6_HEADERS_BYTES : IPV4_HEADERS_BYTES));
    client_failed(client, cause);
}

/* An ICMP message about one packet costs only that packet. */
static void note_failure(struct client *client, struct failure failure)
{
    if (failure.error == -EMSGSIZE && client->target->run->options->dont_fragment)
        fail_as_too_large(client);
    else if (failure.blame != BLAME_NOBODY)
        client_failed(client, strerror(-failure.error));
}

static void receive(struct client *client)
{
    struct udp_rx *udp_rx = client->target->run->udp_rx;
    const struct udp_message *messages;
    int count = udp_rx_receive(udp_rx, client->stream.watch.fd, &client->rx_hint, &messages);
    uint64_t now_ns = uv_hrtime();

    for (int i = 0; i < count; i++) {
        const struct datagram_run *run = &messages[i].run;
        for (size_t k = 0, offset = 0; k < datagram_run_count(run); k++, offset += run->segment)
            check(client, run->bytes + offset, MIN(run->segment, run->size - offset), now_ns);
    }
    udp_rx_clear(udp_rx);
    if (count < 0 && count != -EAGAIN && count != -EINTR)
        note_failure(client, failure_of_call(count));
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct client *client = CONTAINER_OF(watch, struct client, stream.watch);

    if (events & EPOLLERR)
        note_failure(client, failure_take_icmp(watch->fd));
    if (!client->dead)
        receive(client);
    client_refill(client, uv_hrtime());
}

static void send_alone(struct client *client, struct message *message, const char *bytes,
                       size_t size)
{
    if (send(client->stream.watch.fd, bytes, size, 0) >= 0)
        return;

    int error = -errno;
    /* This machine's firewall has dropped it, and the firewall is part of the path. */
    if (error == -EPERM)
        return;
    message->is_unsent = true;
    if (error != -EAGAIN && error != -ENOBUFS)
        note_failure(client, failure_of_call(error));
}

static void burst_failed(struct udp_path *path, int error, size_t dropped)
{
    struct client *client = CONTAINER_OF(path, struct client, path);

    client->unsent += error == -EPERM ? 0 : dropped;
    if (error != -EAGAIN && error != -ENOBUFS && error != -EPERM)
        client->send_error = error;
}

/* `written` counts the bytes of the burst that wait in the buffer. */
static void flush(struct client *client)
{
    struct run *run = client->target->run;
    size_t size = (size_t)run->options->size;
    struct datagram_run burst = {run->buffer, (size_t)client->written, size, 0};

    if (burst.size == 0)
        return;
    udp_tx_add(run->udp_tx, &client->path, &burst, NULL);
    udp_tx_flush(run->udp_tx);
    client->written = 0;

    /* A socket that fills up refuses the end of a burst. */
    for (struct header header; client->unsent > 0; client->unsent--) {
        memcpy(&header, burst.bytes + burst.size - client->unsent * size, sizeof header);
        client->messages[header.place].is_unsent = true;
    }
    note_failure(client, failure_of_call(client->send_error));
}

/* At a fixed rate the places are a ring, and the oldest datagram gives way if it is full. */
static struct message *find_place(struct client *client)
{
    const struct options *options = client->target->run->options;

    if (options->rate > 0) {
        struct message *place = &client->messages[(client->issued + 1) % options->places];
        if (place->due_ns != 0)
            client_lost(client, place);
        return place;
    }
    if (client->in_flight == options->depth)
        return NULL;
    while (client->messages[client->next_place].due_ns != 0)
        client->next_place = (client->next_place + 1) % options->places;
    return &client->messages[client->next_place];
}

static bool open_flow(struct client *client)
{
    if (!client_connect(client, SOCK_DGRAM, EPOLLIN, on_ready))
        return false;

    int fd = client->stream.watch.fd;
    client->path = (struct udp_path){.fd = fd, .failed = burst_failed};
    if (client->target->run->options->dont_fragment)
        setsockopt(fd, is_ipv6(client) ? IPPROTO_IPV6 : IPPROTO_IP,
                   is_ipv6(client) ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER, &(int){IP_PMTUDISC_DO},
                   sizeof(int));
    return true;
}

static void issue(struct client *client, struct message *message)
{
    struct run *run = client->target->run;
    size_t size = (size_t)run->options->size;
    struct header header = {(uint32_t)(message - client->messages), message->serial};

    if (client->stream.watch.fd < 0 && !open_flow(client))
        return;
    set_returned(client, client->issued, false);

    char *bytes = run->buffer + client->written;
    memcpy(mempcpy(bytes, &header, sizeof header), body_of(client, header.serial),
           size - sizeof header);
    if (!run->options->segment)
        send_alone(client, message, bytes, size);
    else if ((client->written += size) + size > PATTERN_SPAN)
        flush(client);
}

static bool expire_one(struct client *client, struct message *message, uint64_t before_ns)
{
    if (message->due_ns != 0 && message->sent_ns < before_ns)
        client_lost(client, message);
    return message->due_ns == 0;
}

static void expire(struct client *client, uint64_t before_ns)
{
    const struct options *options = client->target->run->options;

    if (options->rate == 0) {
        for (uint64_t i = 0; i < options->places; i++)
            expire_one(client, &client->messages[i], before_ns);
        return;
    }
    client->expired = MAX(client->expired, client->issued - MIN(client->issued, options->places));
    while (
        client->expired < client->issued &&
        expire_one(client, &client->messages[(client->expired + 1) % options->places], before_ns))
        client->expired++;
}

const struct carrier datagram_carrier = {find_place, issue, flush, expire};
