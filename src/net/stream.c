#include "net/stream.h"

#include "base/macros.h"
#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

void stream_init(struct stream *stream, int fd, bool is_unix)
{
    /* A unix read stops short at passed descriptors. */
    *stream = (struct stream){
        .watch.fd = fd,
        .is_unix = is_unix,
        .writable = true,
        .read_until_empty = is_unix,
    };
}

/*
 * A reset behind a FIN is reported as EPIPE, and any other as ECONNRESET. But once that error is
 * taken every write says EPIPE, and a splice that moved some bytes takes it without telling.
 */
static void fail(struct stream *stream, int error)
{
    if (stream->fault != STREAM_OK)
        return;
    bool ended_first = stream->end_seen || (error == EPIPE && !stream->short_splice);
    stream->fault = ended_first ? STREAM_GONE : STREAM_RESET;
    stream->readable = true;
    stream->read_until_empty = true;
}

static void note_events(struct stream *stream, uint32_t events)
{
    stream->readable |= (events & ~(uint32_t)EPOLLOUT) != 0;
    stream->writable |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
    if (!(events & ~(uint32_t)(EPOLLIN | EPOLLOUT)))
        return;

    /* A read stops short of an end and of an urgent byte, and no new edge follows. */
    stream->read_until_empty = true;
    stream->hung_up |= (events & EPOLLHUP) != 0;
    if (events & EPOLLERR) {
        stream->is_aborted = true;
        /* After our own FIN the error no longer says whether the peer's came first; a read does. */
        int error = stream->end_sent ? 0 : socket_take_error(stream->watch.fd);
        if (error)
            fail(stream, -error);
    } else if ((events & (EPOLLRDHUP | EPOLLHUP)) == EPOLLRDHUP) {
        stream->end_seen = true;
    }
}

void stream_note(struct stream *stream, uint32_t events)
{
    note_events(stream, events);
    if (stream->layer)
        stream->layer->calls->flush(stream);
}

void stream_defer_events(struct watch *watch, uint32_t events)
{
    CONTAINER_OF(watch, struct stream, watch)->pending_events |= events;
}

void stream_note_deferred(struct stream *stream)
{
    stream_note(stream, stream->pending_events);
    stream->pending_events = 0;
}

static ssize_t read_ended(struct stream *stream)
{
    if (stream->short_splice && send(stream->watch.fd, "", 0, MSG_NOSIGNAL) < 0 && errno == EPIPE)
        fail(stream, EPIPE);
    if (stream->fault == STREAM_RESET)
        return -ECONNRESET;
    stream->end_seen = true;
    return 0;
}

ssize_t stream_read_raw(struct stream *stream, void *buffer, size_t size)
{
    ssize_t count;

    do
        count = recv(stream->watch.fd, buffer, size, 0);
    while (count < 0 && errno == EINTR);

    if (count > 0) {
        stream->readable = (size_t)count == size || stream->read_until_empty;
        return count;
    }
    if (count == 0)
        return read_ended(stream);
    if (errno == EAGAIN) {
        stream->readable = false;
        return -EAGAIN;
    }
    /* Only a read that meets the end proves that no byte is left behind. */
    if (errno != EPIPE)
        stream->fault = STREAM_RESET;
    fail(stream, errno);
    return read_ended(stream);
}

ssize_t stream_read(struct stream *stream, void *buffer, size_t size)
{
    return stream->layer ? stream->layer->calls->read(stream, buffer, size)
                         : stream_read_raw(stream, buffer, size);
}

ssize_t stream_peek(struct stream *stream, void *buffer, size_t size)
{
    ssize_t count;

    do
        count = recv(stream->watch.fd, buffer, size, MSG_PEEK);
    while (count < 0 && errno == EINTR);
    return count < 0 ? -errno : count;
}

void stream_skip(struct stream *stream, void *buffer, size_t size)
{
    for (ssize_t count = 1; size > 0 && count > 0; size -= (size_t)count)
        count = stream_read(stream, buffer, size);
    stream->readable = true;
}

ssize_t stream_read_to_pipe(struct stream *stream, struct pipe *pipe, size_t size)
{
    ssize_t count = splice(stream->watch.fd, NULL, pipe->write_fd, NULL, size, SPLICE_F_NONBLOCK);

    if (count > 0) {
        pipe->size = (size_t)count;
        return count;
    }
    /* At an urgent byte splice claims an end or an empty socket, so recv has the last word. */
    if (count == 0 || errno == EINTR || errno == ENOMEM || errno == EINVAL)
        return 0;
    if (errno != EAGAIN)
        fail(stream, errno);
    if (stream->read_until_empty)
        return 0;
    stream->readable = false;
    return -EAGAIN;
}

static size_t wrote(struct stream *stream, ssize_t count)
{
    if (count < 0 && errno == EINTR)
        return 0;
    if (count < 0 && errno == EAGAIN)
        stream->writable = false;
    else if (count < 0)
        fail(stream, errno);
    stream->short_splice = false;
    return count < 0 ? 0 : (size_t)count;
}

size_t stream_write_raw(struct stream *stream, const void *bytes, size_t size)
{
    return wrote(stream, send(stream->watch.fd, bytes, size, MSG_NOSIGNAL));
}

size_t stream_write(struct stream *stream, const void *bytes, size_t size)
{
    return stream->layer ? stream->layer->calls->write(stream, bytes, size)
                         : stream_write_raw(stream, bytes, size);
}

size_t stream_write_from_pipe(struct stream *stream, struct pipe *pipe)
{
    size_t count = wrote(
        stream, splice(pipe->read_fd, NULL, stream->watch.fd, NULL, pipe->size, SPLICE_F_NONBLOCK));

    pipe->size -= count;
    if (count > 0 && pipe->size > 0 && !stream->is_unix)
        stream->short_splice = true;
    return count;
}

bool stream_finish(struct stream *stream)
{
    return !stream->layer || stream->layer->calls->finish(stream);
}

void stream_end(struct stream *stream)
{
    stream->end_sent = true;
    shutdown(stream->watch.fd, SHUT_WR);
}

static size_t queue_bytes(const struct stream *stream, unsigned long queue)
{
    int size;

    return ioctl(stream->watch.fd, queue, &size) == 0 ? (size_t)size : 0;
}

size_t stream_count_unread(const struct stream *stream)
{
    return queue_bytes(stream, SIOCINQ) +
           (stream->layer ? stream->layer->calls->count_held(stream->layer) : 0);
}

bool stream_has_unread(const struct stream *stream)
{
    return stream_holds_input(stream) || (stream->layer && stream->layer->has_partial) ||
           queue_bytes(stream, SIOCINQ) > 0;
}

/* The kernel goes on counting the unsent bytes of a connection that has failed. */
bool stream_has_undelivered(const struct stream *stream)
{
    return stream->fault == STREAM_OK && !stream->is_aborted &&
           ((stream->layer && stream->layer->has_unsent) ||
            (!stream->is_unix && queue_bytes(stream, SIOCOUTQ) > 0));
}

/* Without timestamps, TIME_WAIT rejects a SYN whose sequence number is not the highest so far. */
bool stream_can_reconnect(const struct stream *stream)
{
    struct tcp_info info;
    socklen_t size = offsetof(struct tcp_info, tcpi_rto);

    return stream->is_reusable && !stream->layer && stream->end_sent &&
           getsockopt(stream->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_state == TCP_CLOSE && (info.tcpi_options & TCPI_OPT_TIMESTAMPS);
}

uint64_t stream_sent_ago_ms(const struct stream *stream)
{
    struct tcp_info info;
    socklen_t size = sizeof info;

    if (getsockopt(stream->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
        return UINT64_MAX;
    return info.tcpi_last_data_sent;
}

void stream_close(struct stream *stream, struct lane *lane, bool reset)
{
    if (stream->layer)
        stream->layer->calls->close(stream, reset);
    stream->layer = NULL;
    if (stream->watch.fd >= 0 && !stream->is_unix)
        socket_reset_on_close(stream->watch.fd, reset);
    watch_close(lane, &stream->watch);
}
