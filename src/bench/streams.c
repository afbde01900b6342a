/* Messages over TCP and unix sockets: one stream of the pattern, cut into equal lengths. */
#include "bench/run.h"

#include "base/macros.h"
#include "net/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>

enum {
    SENDFILE_FROM_BYTES = 64 << 10,
    READ_BYTES = 256 << 10, /* small enough to be compared while still in the cache */
};

static struct message *oldest(struct client *client)
{
    return &client->messages[(client->issued - client->in_flight) %
                             client->target->run->options->places];
}

static void on_ready(struct watch *watch, uint32_t events);

static const char *describe(int error)
{
    return error == EPROTO ? bench_tls_failure() : strerror(error);
}

static ssize_t send_pattern(struct client *client, size_t size)
{
    const struct pattern *pattern = &client->target->run->pattern;
    const char *bytes = pattern_at(pattern, client->position + client->written);
    off_t offset = bytes - pattern->bytes;
    int fd = client->stream.watch.fd;

    if (client->tls)
        return bench_tls_write(client->tls, bytes, size);
    return size >= SENDFILE_FROM_BYTES ? sendfile(fd, pattern->fd, &offset, size)
                                       : send(fd, bytes, size, MSG_NOSIGNAL);
}

static void flush(struct client *client)
{
    const struct run *run = client->target->run;
    uint64_t total = client->issued * run->options->size;

    /* The hello is at the start of the pattern, and is the message of every connection. */
    if (run->options->hello_size > 0 && client->stream.watch.fd < 0)
        client->position = -client->written;

    if (client->stream.watch.fd < 0 &&
        (client->in_flight == 0 || !client_connect(client, SOCK_STREAM, STREAM_EVENTS, on_ready)))
        return;
    while (client->written < total && client->stream.writable) {
        ssize_t sent = send_pattern(client, (size_t)MIN(total - client->written, PATTERN_SPAN));
        if (sent >= 0) {
            client->written += (size_t)sent;
        } else if (errno == EAGAIN) {
            client->stream.writable = false;
        } else if (errno != EINTR) {
            client_failed(client, describe(errno));
            return;
        }
    }
    if (client->tls && client->stream.writable)
        bench_tls_flush(client->tls);
}

/* Returns what stream_read does. */
static ssize_t read_reply(struct client *client, char *buffer)
{
    if (!client->tls)
        return stream_read(&client->stream, buffer, READ_BYTES);

    ssize_t count = bench_tls_read(client->tls, buffer, READ_BYTES);
    client->stream.readable = count > 0;
    return count < 0 ? -errno : count;
}

/* Returns what is wrong, or NULL. */
static const char *receive(struct client *client)
{
    struct run *run = client->target->run;
    uint64_t size = run->options->size;
    ssize_t count = read_reply(client, run->buffer);

    if (count <= 0)
        return count == -EAGAIN ? NULL
               : count == 0     ? "the server closed the connection"
                                : describe((int)-count);
    if (client->read + (size_t)count > client->written)
        return "more came back than was sent";
    if (memcmp(run->buffer, pattern_at(&run->pattern, client->position + client->read),
               (size_t)count) != 0)
        return "the bytes that came back are not those that were sent";

    uint64_t now_ns = uv_hrtime();
    client->read += (size_t)count;
    while (client->issued - client->in_flight < client->read / size)
        client_completed(client, oldest(client), now_ns);
    client->progress_ns = now_ns;
    return NULL;
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct client *client = CONTAINER_OF(watch, struct client, stream.watch);
    struct run *run = client->target->run;
    int error = events & EPOLLERR ? socket_take_error(watch->fd) : 0;
    const char *wrong = error ? strerror(-error) : NULL;

    stream_note(&client->stream, events);
    while (!wrong && client->stream.readable) {
        wrong = receive(client);
        if (!wrong && run->options->mode == MODE_CONNECT && client->in_flight == 0) {
            client_disconnect(client);
            break;
        }
    }
    if (wrong)
        client_failed(client, wrong);
    client_refill(client, uv_hrtime());
}

/* Beyond the depth, which only a fixed rate goes, the socket must be taking what it is given. */
static struct message *find_place(struct client *client)
{
    const struct options *options = client->target->run->options;
    bool keeps_up = client->stream.writable && client->in_flight < options->places;

    return client->in_flight < options->depth || keeps_up
               ? &client->messages[client->issued % options->places]
               : NULL;
}

static void issue(struct client *client, struct message *message)
{
    (void)message;
    if (client->in_flight > client->target->run->options->depth)
        flush(client);
}

/* A stream times out when it stands still, or when its backlog would draw the run out. */
static void expire(struct client *client, uint64_t before_ns)
{
    const struct options *options = client->target->run->options;
    const struct message *newest = &client->messages[(client->issued - 1) % options->places];

    if (MAX(oldest(client)->sent_ns, client->progress_ns) < before_ns)
        client_failed(client, "no reply came within --timeout");
    else if (client->in_flight > options->depth && newest->sent_ns < before_ns)
        client_failed(client, "the replies are more than --timeout behind; lower --rate");
}

const struct carrier stream_carrier = {find_place, issue, flush, expire};
