/*
 * What a kind of probe works with. A kind is the body of a coroutine that starts once the
 * connection is ready. It repeats nothing that it sent or received in a failure, as that may hold a
 * password.
 */
#pragma once

#include "net/connect.h"
#include "upstream/check/probe.h"

#include <http_parser.h>

enum {
    PROBE_HELD_BYTES = 4096,
    PROBE_READ_KIB = 64, /* from a stream, in all */
};

struct http_progress {
    http_parser parser;
    bool has_status; /* the headers of the final response are complete */
    bool has_match;
    bool has_ended;
};

struct dns_progress {
    uint16_t id;
    size_t unwanted; /* bytes of a message on the stream that are still to be dropped */
};

struct probe {
    struct branch branch;
    struct probe_request request;
    const struct probe_config *config;
    union ip target; /* with the port that is checked */
    bool has_reported;
    struct coroutine coroutine;
    uint64_t ends_ms;
    struct delay deadline;
    struct connector connector;
    struct stream stream;
    struct branch wakeup; /* of the stream */
    size_t read_size;

    /* For the kind. */
    union {
        struct http_progress http; /* first, as the largest */
        struct dns_progress dns;
        unsigned step;
    };
    size_t held_size;
    char held[PROBE_HELD_BYTES];
};

void probe_run_steps(struct coroutine *coroutine);
void probe_run_http(struct coroutine *coroutine);
void probe_run_dns(struct coroutine *coroutine);

static inline bool probe_is_udp(const struct probe *probe)
{
    return probe->request.settings->udp;
}

static inline bool probe_uses_tls(const struct probe *probe)
{
    return probe->stream.layer;
}

/* Over UDP the bytes are one datagram. */
struct failure probe_send(struct probe *probe, const void *bytes, size_t size);

/*
 * Reads one datagram, or from the stream, where a `count` of 0 is the end. With nothing to read,
 * the error is -EAGAIN.
 */
struct failure probe_receive(struct probe *probe, void *buffer, size_t size, size_t *count);

/* Drops the first bytes of `held`. */
void probe_drop_held(struct probe *probe, size_t size);

/* Begins the branches for an AWAIT_FIRST_OF: something to read, and the deadline. */
void probe_begin_waiting(struct probe *probe);

static inline bool probe_has_timed_out(const struct probe *probe)
{
    return probe->coroutine.first != &probe->wakeup;
}

/* `failure`, unless the time-out is this process's own fault. */
struct failure probe_blame_time_out(const struct probe *probe, struct failure failure);

/* Gives the verdict, unless one has been given. */
void probe_report(struct probe *probe, struct failure failure);

/* The same, and then frees the probe. */
void probe_conclude(struct probe *probe, struct failure failure);
