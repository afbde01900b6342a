#include "session/tcp/flow.h"

#include "session/throttle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    /* Splice costs more for each call and less for each byte; the gap avoids flapping. */
    SPLICE_FROM_BYTES = 16 << 10,
    COPY_BELOW_BYTES = 8 << 10,
    /* What one wake-up may do before other sessions get their turn. */
    BUDGET_READS = 4,
    /* For this long after a small message, large flows take small steps so as not to delay more. */
    FAIRNESS_MS = 20,
    FAIRNESS_STEP_BYTES = 64 << 10,
    /* A bulk stream has short reads too, for which it must not slow itself down. */
    TAIL_READS = 4,
};

void flow_clear(struct flow *flow, struct lane_state *lane_state)
{
    if (flow->has_pipe)
        pipe_pool_return(&lane_state->pipes, flow->pipe);
    else
        free(flow->backlog);
    flow->has_pipe = false;
    flow->backlog = NULL;
    flow->ending = false;
}

static void pass_end(struct flow *flow, struct stream *sink)
{
    flow->ending = !stream_finish(sink);
    if (!flow->ending)
        flow->state = FLOW_ENDED;
}

static size_t write_held(struct flow *flow, struct stream *sink, struct lane_state *lane_state)
{
    struct flow_backlog *backlog = flow->backlog;
    size_t count;
    size_t left;

    if (!flow->has_pipe) {
        count =
            stream_write(sink, backlog->bytes + backlog->written, backlog->size - backlog->written);
        backlog->written += count;
        left = backlog->size - backlog->written;
    } else {
        count = stream_write_from_pipe(sink, flow->pipe);
        left = flow->pipe->size;
    }
    if (left == 0)
        flow_clear(flow, lane_state);
    return count;
}

static struct flow_backlog *create_backlog(size_t size)
{
    struct flow_backlog *backlog = malloc(sizeof *backlog + size);

    if (backlog)
        *backlog = (struct flow_backlog){.size = size};
    return backlog;
}

bool flow_keep(struct flow *flow, const char *bytes, size_t size)
{
    flow->backlog = create_backlog(size);
    if (flow->backlog)
        memcpy(flow->backlog->bytes, bytes, size);
    return flow->backlog;
}

bool flow_empty_pipe(struct flow *flow, struct lane_state *lane_state)
{
    struct pipe *pipe = flow->has_pipe ? flow->pipe : NULL;
    struct flow_backlog *backlog = pipe ? create_backlog(pipe->size) : NULL;

    if (!backlog)
        return !pipe;
    /* A read from a pipe that holds enough is never short. */
    if (read(pipe->read_fd, backlog->bytes, pipe->size) < 0) {
        free(backlog);
        return false;
    }
    pipe->size = 0;
    flow_clear(flow, lane_state);
    flow->backlog = backlog;
    return true;
}

static void note_read(struct flow *flow, struct lane_state *lane_state, size_t size)
{
    if (size >= SPLICE_FROM_BYTES)
        flow->tail_reads = TAIL_READS;
    else if (flow->tail_reads > 0)
        flow->tail_reads--;
    else
        lane_state->small_message_ms = lane_now_ms(lane_state->lane);
}

/* Returns the bytes that it read, and adds those that the sink took to `delivered`. */
static size_t copy(struct flow *flow, struct stream *source, struct stream *sink,
                   struct lane_state *lane_state, size_t limit, size_t *delivered)
{
    ssize_t size = stream_read(source, lane_state->buffer, MIN(limit, sizeof lane_state->buffer));

    if (size <= 0) {
        if (size == 0)
            pass_end(flow, sink);
        else if (size != -EAGAIN)
            flow->state = FLOW_CUT;
        return 0;
    }
    flow->splicing = size >= SPLICE_FROM_BYTES && !source->layer && !sink->layer;
    note_read(flow, lane_state, (size_t)size);
    size_t written = stream_write(sink, lane_state->buffer, (size_t)size);
    if (written < (size_t)size &&
        !flow_keep(flow, lane_state->buffer + written, (size_t)size - written))
        flow->state = FLOW_BROKEN;
    *delivered += written;
    return (size_t)size;
}

static size_t step_bytes(const struct lane_state *lane_state)
{
    return lane_now_ms(lane_state->lane) - lane_state->small_message_ms < FAIRNESS_MS
               ? FAIRNESS_STEP_BYTES
               : PIPE_BYTES;
}

/* As stream_read_to_pipe: 0 means that the flow has to copy instead. */
static ssize_t fill_pipe(struct flow *flow, struct stream *source, struct lane_state *lane_state,
                         size_t limit)
{
    flow->pipe = pipe_pool_lend(&lane_state->pipes);
    flow->has_pipe = flow->pipe;
    if (!flow->pipe)
        return 0;

    size_t step = step_bytes(lane_state);
    ssize_t size = stream_read_to_pipe(source, flow->pipe, MIN(limit, step));
    if (size > 0)
        flow->splicing = size >= COPY_BELOW_BYTES;
    else
        flow_clear(flow, lane_state);
    return size;
}

/* Inlined, so that a flow without a cap never looks for a meter. */
static inline __attribute__((always_inline)) struct flow_progress
pump(struct flow *flow, struct stream *source, struct stream *sink, struct lane_state *lane_state,
     struct meter *meter)
{
    struct flow_progress progress = {0};
    unsigned reads = 0;
    size_t limit = SIZE_MAX;

    while (flow_can_move(flow, source, sink)) {
        if (sink->fault != STREAM_OK) {
            flow_clear(flow, lane_state);
            flow->state = FLOW_BROKEN;
        } else if (flow->ending) {
            pass_end(flow, sink);
        } else if (flow_holds_bytes(flow)) {
            progress.delivered += write_held(flow, sink, lane_state);
        } else if ((reads++ >= BUDGET_READS || progress.delivered >= step_bytes(lane_state) / 2) &&
                   !stream_holds_input(source)) {
            progress.unfinished = true;
            break;
        } else if (meter && (limit = meter_allowance(meter, source)) == 0) {
            break;
        } else {
            ssize_t size = flow->splicing ? fill_pipe(flow, source, lane_state, limit) : 0;
            if (size == 0)
                size = (ssize_t)copy(flow, source, sink, lane_state, limit, &progress.delivered);
            if (meter && size > 0)
                meter_spend(meter, (size_t)size);
        }
    }
    return progress;
}

struct flow_progress flow_pump(struct flow *flow, struct stream *source, struct stream *sink,
                               struct lane_state *lane_state)
{
    return pump(flow, source, sink, lane_state, NULL);
}

struct flow_progress flow_pump_metered(struct flow *flow, struct stream *source,
                                       struct stream *sink, struct lane_state *lane_state,
                                       struct meter *meter)
{
    return pump(flow, source, sink, lane_state, meter);
}
