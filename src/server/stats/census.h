/*
 * A census measures what each source does during an interval, in memory of a fixed size. Its owner
 * shows it every open session at the start and at the end. In between, it listens for the sessions
 * that end and the clients that are refused. Any lane may call these functions.
 */
#pragma once

#include "base/list.h"
#include "base/prefix.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    CENSUSES_MAX = 4
};

#define CENSUS_NEW_ID UINT64_MAX

struct census;

struct censuses {
    atomic_uint listening;
    unsigned count;       /* for lane 0 */
    pthread_mutex_t lock; /* for the list, and for each census while it listens */
    struct list listeners;
};

/* A session, or a refusal. */
struct census_sample {
    const union ip *client;
    bool is_refusal;
    uint64_t id; /* CENSUS_NEW_ID for a session that has ended as it began */
    uint64_t age_ms;
    uint64_t bytes[2];
};

/* An IPv6 source is a /64. */
struct census_source {
    struct prefix source;
    uint32_t sessions; /* open at the end */
    uint32_t opened;
    uint32_t refused;
    uint64_t bytes[2];
};

void censuses_init(struct censuses *censuses);

static inline bool censuses_are_listening(const struct censuses *censuses)
{
    return atomic_load_explicit(&censuses->listening, memory_order_relaxed) > 0;
}

/* For a session that has ended, or a refusal. */
void censuses_note(struct censuses *censuses, struct census_sample sample);

/* Sessions up to `last_id` are older than the census. Returns NULL when out of memory. Free it. */
struct census *census_create(unsigned session_count, uint64_t last_id, uint64_t interval_ms);

/* The steps of a census, in order. No two may run at once. */
void census_note_at_start(struct census *census, struct census_sample sample);
void census_listen(struct census *census, struct censuses *censuses);
void census_stop_listening(struct census *census, struct censuses *censuses);
void census_note_at_end(struct census *census, struct census_sample sample);

/*
 * Gives the sources with the largest shares of the open sessions, the new clients and the bytes,
 * the busiest first. Returns how many there are, up to `size`.
 */
size_t census_busiest(const struct census *census, struct census_source *busiest, size_t size);
