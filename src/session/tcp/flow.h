/*
 * Bytes going one way between two streams. What is read is written at once; only what the sink
 * does not take is kept, and reading pauses until that has gone.
 */
#pragma once

#include "net/stream.h"
#include "server/lane_state.h"

enum __attribute__((packed)) flow_state {
    FLOW_OPEN,
    FLOW_ENDED,  /* the source ended cleanly, and the sink has every byte */
    FLOW_CUT,    /* the source was reset, and the sink has every byte from before */
    FLOW_BROKEN, /* the sink failed, or there was no memory to keep bytes for it */
};

struct flow_backlog {
    size_t size;
    size_t written;
    char bytes[];
};

struct meter;

/* A zeroed flow is open. It has a backlog or a pipe only while bytes wait. */
struct flow {
    union {
        struct flow_backlog *backlog;
        struct pipe *pipe;
    };
    bool has_pipe;
    enum flow_state state;
    bool splicing;
    bool ending;        /* the source has ended, and the sink is not yet finished */
    uint8_t tail_reads; /* short reads that will still count as part of a large message */
};

struct flow_progress {
    size_t delivered;
    bool unfinished; /* out of budget while the source is still readable: no new edge will come */
};

static inline bool flow_holds_bytes(const struct flow *flow)
{
    return flow->backlog || flow->ending;
}

static inline bool flow_can_move(const struct flow *flow, const struct stream *source,
                                 const struct stream *sink)
{
    return flow->state == FLOW_OPEN &&
           (sink->fault != STREAM_OK ||
            (flow_holds_bytes(flow) ? sink->writable : source->readable));
}

/* Moves what it can within one wake-up's budget. Passing an end on is left to the caller. */
struct flow_progress flow_pump(struct flow *flow, struct stream *source, struct stream *sink,
                               struct lane_state *lane_state);

/* The same, but it reads only what the meter allows, and leaves the rest in the source. */
struct flow_progress flow_pump_metered(struct flow *flow, struct stream *source,
                                       struct stream *sink, struct lane_state *lane_state,
                                       struct meter *meter);

/* Drops the bytes that wait. */
void flow_clear(struct flow *flow, struct lane_state *lane_state);

/* Makes a copy of the bytes wait in a flow that has none. Returns false when out of memory. */
bool flow_keep(struct flow *flow, const char *bytes, size_t size);

/* Moves what waits in a pipe to a backlog. Returns false, with no change, when out of memory. */
bool flow_empty_pipe(struct flow *flow, struct lane_state *lane_state);
