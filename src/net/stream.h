/*
 * A connected TCP or unix socket under edge-triggered readiness. It remembers what the kernel says
 * only once: that the socket is ready, and how it failed. Whichever call takes the error, later
 * reads tell a clean end from a reset.
 */
#pragma once

#include "net/pipe_pool.h"
#include "runtime/watch.h"

#include <sys/types.h>

#define STREAM_EVENTS (EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET)

enum __attribute__((packed)) stream_fault {
    STREAM_OK,
    STREAM_GONE,  /* the peer ended its stream cleanly, and takes no more */
    STREAM_RESET, /* the peer's stream was cut */
};

struct layer;
struct stream;

/* These take the place of the functions below that have the same last word. */
struct layer_calls {
    ssize_t (*read)(struct stream *stream, void *buffer, size_t size);
    size_t (*write)(struct stream *stream, const void *bytes, size_t size);
    void (*flush)(struct stream *stream); /* after an event: the socket may take more */
    bool (*finish)(struct stream *stream);
    size_t (*count_held)(struct layer *layer);        /* its part of stream_count_unread */
    void (*close)(struct stream *stream, bool reset); /* frees the layer, and leaves the socket */
};

/* Something between a stream's user and its socket. Such a stream cannot splice. */
struct layer {
    const struct layer_calls *calls;
    bool has_more;    /* a read has something to give, of which the socket knows nothing */
    bool has_partial; /* it holds the start of something that cannot be read yet */
    bool has_unsent;  /* it took bytes that the socket has not */
};

struct stream {
    struct watch watch;
    struct layer *layer; /* or NULL */
    enum stream_fault fault;
    bool is_unix : 1;
    bool readable : 1;
    bool writable : 1;
    bool read_until_empty : 1; /* a short read does not prove that nothing is left */
    bool end_seen : 1;         /* the peer's FIN arrived before any error */
    bool end_sent : 1;
    bool hung_up : 1;
    bool is_aborted : 1;     /* the connection has failed, though no call may have said how */
    bool short_splice : 1;   /* the last write may have swallowed an error */
    bool is_reusable : 1;    /* its socket may go to a pool, once the connection is over */
    uint32_t pending_events; /* that were deferred */
};

void stream_init(struct stream *stream, int fd, bool is_unix);

/* Takes in what a watch for STREAM_EVENTS reported. */
void stream_note(struct stream *stream, uint32_t events);

/*
 * A watch_ready that only remembers the events, for stream_note_deferred. Even asking for a
 * socket's error would take it from the process that may serve it next.
 */
void stream_defer_events(struct watch *watch, uint32_t events);
void stream_note_deferred(struct stream *stream);

/* Returns the bytes read, 0 at a clean end, -EAGAIN, or -ECONNRESET after a cut. */
ssize_t stream_read(struct stream *stream, void *buffer, size_t size);

/* Shows what waits in the socket, under any layer: the count, 0 at the end, or a negative errno. */
ssize_t stream_peek(struct stream *stream, void *buffer, size_t size);

/* Takes bytes that stream_peek has shown. */
void stream_skip(struct stream *stream, void *buffer, size_t size);

/* Whether an event has said that no more will come than what waits already. */
static inline bool stream_has_ended(const struct stream *stream)
{
    return stream->end_seen || stream->hung_up || stream->fault != STREAM_OK;
}

/* Fills an empty pipe. Returns the bytes moved, -EAGAIN, or 0 when only stream_read can go on. */
ssize_t stream_read_to_pipe(struct stream *stream, struct pipe *pipe, size_t size);

/* Both return the bytes taken. When that is 0, see `writable` and `fault`. */
size_t stream_write(struct stream *stream, const void *bytes, size_t size);
size_t stream_write_from_pipe(struct stream *stream, struct pipe *pipe);

/* For layers: the socket itself. */
ssize_t stream_read_raw(struct stream *stream, void *buffer, size_t size);
size_t stream_write_raw(struct stream *stream, const void *bytes, size_t size);

/* Whether it will be readable with no event from the socket. */
static inline bool stream_holds_input(const struct stream *stream)
{
    return stream->layer && stream->layer->has_more;
}

/* Says that no more will be written. Returns whether the socket has it all; if not, call again. */
bool stream_finish(struct stream *stream);

/* Once it is finished: ends our direction cleanly. */
void stream_end(struct stream *stream);

/* Whether bytes wait to be read. */
bool stream_has_unread(const struct stream *stream);

/* About how many bytes wait to be read. Under a layer, reads may give fewer. */
size_t stream_count_unread(const struct stream *stream);

/* Whether a reset now would destroy written bytes that have not reached the peer. */
bool stream_has_undelivered(const struct stream *stream);

/* Whether its connection is closed, with nothing left to send, and its socket may make another. */
bool stream_can_reconnect(const struct stream *stream);

/* How long ago the kernel last sent data from its buffer, or UINT64_MAX if it does not say. */
uint64_t stream_sent_ago_ms(const struct stream *stream);

/* Takes a stream whose descriptor is -1. A unix socket has no reset, and closes cleanly. */
void stream_close(struct stream *stream, struct lane *lane, bool reset);
