/*
 * A meter measures what each source does during an interval, in memory of a fixed size. Its owner
 * shows it every open session at the start and at the end. In between, it listens for the sessions
 * that end and the clients that are refused. Any lane may call these functions.
 */
#pragma once

#include "base/list.h"
#include "base/prefix.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    SOURCE_METERS_MAX = 4
};

#define METER_NEW_ID UINT64_MAX

struct source_meter;

struct source_meters {
    atomic_uint listening;
    unsigned count;       /* for lane 0 */
    pthread_mutex_t lock; /* for the list, and for each meter while it listens */
    struct list listeners;
};

/* A session, or a refusal. */
struct meter_sample {
    const union ip *client;
    bool is_refusal;
    uint64_t id; /* METER_NEW_ID for a session that has ended as it began */
    uint64_t age_ms;
    uint64_t bytes[2];
};

/* An IPv6 source is a /64. */
struct metered_source {
    struct prefix source;
    uint32_t sessions; /* open at the end */
    uint32_t opened;
    uint32_t refused;
    uint64_t bytes[2];
};

void source_meters_init(struct source_meters *meters);

static inline bool source_meters_are_listening(const struct source_meters *meters)
{
    return atomic_load_explicit(&meters->listening, memory_order_relaxed) > 0;
}

/* For a session that has ended, or a refusal. */
void source_meters_note(struct source_meters *meters, struct meter_sample sample);

/* Sessions up to `last_id` are older than the meter. Returns NULL when out of memory. Free it. */
struct source_meter *source_meter_create(unsigned session_count, uint64_t last_id,
                                         uint64_t interval_ms);

/* The steps of a meter, in order. No two may run at once. */
void source_meter_note_at_start(struct source_meter *meter, struct meter_sample sample);
void source_meter_listen(struct source_meter *meter, struct source_meters *meters);
void source_meter_stop_listening(struct source_meter *meter, struct source_meters *meters);
void source_meter_note_at_end(struct source_meter *meter, struct meter_sample sample);

/*
 * Gives the sources with the largest shares of the open sessions, the new clients and the bytes,
 * the busiest first. Returns how many there are, up to `size`.
 */
size_t source_meter_busiest(const struct source_meter *meter, struct metered_source *busiest,
                            size_t size);
