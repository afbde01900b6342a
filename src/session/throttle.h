/*
 * A session under bandwidth caps. Each direction has a meter, which books bytes with one cap after
 * the other, waits until each booking is due, and then holds the bytes as credit. For its lane.
 */
#pragma once

#include "net/stream.h"
#include "session/session.h"

struct meter;

/* Whether the session has to go through its meters. */
static inline bool throttle_applies(const struct session *session)
{
    return atomic_load_explicit(&session_endpoint(session)->bandwidth->is_capped,
                                memory_order_relaxed);
}

/*
 * The meter of what `side` sends, under the caps now in force, or NULL when out of memory. When a
 * wait is over, the session's kind is told to `resume`.
 */
struct meter *throttle_meter(struct session *session, enum side side);

/* Whether bytes from `side` wait for their turn. */
bool throttle_is_waiting(const struct session *session, enum side side);

/* Gives back what was booked, and frees the meters, if there are any. */
void throttle_clear(struct session *session);

/* How much may be read from the stream now. After 0, a wait has begun. */
size_t meter_allowance(struct meter *meter, const struct stream *source);
void meter_spend(struct meter *meter, size_t size);

/* How many datagrams of the run may pass now. They are spent. */
size_t meter_take_datagrams(struct meter *meter, const struct datagram_run *run);
