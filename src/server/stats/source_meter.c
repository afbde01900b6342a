#include "server/stats/source_meter.h"

#include "base/hash.h"
#include "base/macros.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    BUCKETS = 1024,
    BUCKET_SOURCES = 8,
    /* When a source must make room, a session or a refusal weighs as much as so many bytes. */
    SESSION_WEIGHT = 16384,
    BASELINES_MAX = 1 << 16,
    BASELINE_PROBES = 32,
    IPV6_HOST_BITS = 64,
};

/* The bytes of a session at the start. */
struct baseline {
    uint64_t id;
    uint64_t bytes[2];
};

struct source_meter {
    struct list link;
    struct hash_key key;
    uint64_t last_id;
    uint64_t interval_ms;
    uint64_t sessions; /* these three are of all sources */
    uint64_t arrivals;
    uint64_t bytes;
    struct metered_source sources[BUCKETS][BUCKET_SOURCES];
    size_t baseline_count;
    struct baseline baselines[];
};

void source_meters_init(struct source_meters *meters)
{
    pthread_mutex_init(&meters->lock, NULL);
    list_init(&meters->listeners);
}

struct source_meter *source_meter_create(unsigned session_count, uint64_t last_id,
                                         uint64_t interval_ms)
{
    size_t count = MIN(4 * (size_t)session_count + BASELINE_PROBES, BASELINES_MAX);
    struct source_meter *meter = calloc(1, sizeof *meter + count * sizeof(struct baseline));

    if (!meter || hash_key_generate(&meter->key) < 0) {
        free(meter);
        return NULL;
    }
    meter->last_id = last_id;
    meter->interval_ms = interval_ms;
    meter->baseline_count = count;
    return meter;
}

/* The session's baseline, a free one, or NULL if there is no room. */
static struct baseline *find_baseline(struct source_meter *meter, uint64_t id)
{
    uint64_t start = hash_bytes(&meter->key, &id, sizeof id) >> 1;

    for (unsigned i = 0; i < BASELINE_PROBES; i++) {
        struct baseline *baseline = &meter->baselines[(start + i) % meter->baseline_count];
        if (baseline->id == id || baseline->id == 0)
            return baseline;
    }
    return NULL;
}

void source_meter_note_at_start(struct source_meter *meter, struct meter_sample sample)
{
    struct baseline *baseline = find_baseline(meter, sample.id);

    if (baseline)
        *baseline = (struct baseline){sample.id, {sample.bytes[0], sample.bytes[1]}};
}

/* An old session without a baseline is taken to have kept its average rate. */
static void keep_recent_bytes(struct source_meter *meter, struct meter_sample *sample)
{
    const struct baseline *baseline = find_baseline(meter, sample->id);

    for (size_t side = 0; side < ARRAY_LENGTH(sample->bytes); side++) {
        if (baseline && baseline->id == sample->id)
            sample->bytes[side] -= baseline->bytes[side];
        else if (sample->age_ms > meter->interval_ms)
            sample->bytes[side] = sample->bytes[side] / sample->age_ms * meter->interval_ms;
    }
}

/* 0 for a free place. */
static uint64_t weight(const struct metered_source *source)
{
    return ((uint64_t)source->sessions + source->opened + source->refused) * SESSION_WEIGHT +
           source->bytes[0] + source->bytes[1];
}

/* In a full bucket, a new source takes the place of the lightest. */
static struct metered_source *find_source(struct source_meter *meter, const union ip *client)
{
    bool is_subnet = client->sa.sa_family == AF_INET6 && !ip_is_loopback(client);
    struct prefix prefix = prefix_widen(prefix_of(client), is_subnet ? IPV6_HOST_BITS : 0);
    struct metered_source *bucket =
        meter->sources[hash_bytes(&meter->key, &prefix, sizeof prefix) % BUCKETS];
    struct metered_source *lightest = bucket;

    for (struct metered_source *source = bucket; source < bucket + BUCKET_SOURCES; source++) {
        if (memcmp(&source->source, &prefix, sizeof prefix) == 0)
            return source;
        if (weight(source) < weight(lightest))
            lightest = source;
    }
    *lightest = (struct metered_source){.source = prefix};
    return lightest;
}

static void note(struct source_meter *meter, struct meter_sample sample, bool is_open)
{
    struct metered_source *source = find_source(meter, sample.client);
    bool is_new = sample.id > meter->last_id;

    if (!is_new && !sample.is_refusal)
        keep_recent_bytes(meter, &sample);
    source->sessions += is_open;
    source->opened += is_new;
    source->refused += sample.is_refusal;
    source->bytes[0] += sample.bytes[0];
    source->bytes[1] += sample.bytes[1];
    meter->sessions += is_open;
    meter->arrivals += is_new || sample.is_refusal;
    meter->bytes += sample.bytes[0] + sample.bytes[1];
}

void source_meters_note(struct source_meters *meters, struct meter_sample sample)
{
    pthread_mutex_lock(&meters->lock);
    LIST_EACH (link, &meters->listeners)
        note(CONTAINER_OF(link, struct source_meter, link), sample, false);
    pthread_mutex_unlock(&meters->lock);
}

void source_meter_listen(struct source_meter *meter, struct source_meters *meters)
{
    pthread_mutex_lock(&meters->lock);
    list_insert(&meters->listeners, &meter->link);
    meters->listening++;
    pthread_mutex_unlock(&meters->lock);
}

void source_meter_stop_listening(struct source_meter *meter, struct source_meters *meters)
{
    pthread_mutex_lock(&meters->lock);
    list_remove(&meter->link);
    meters->listening--;
    pthread_mutex_unlock(&meters->lock);
}

void source_meter_note_at_end(struct source_meter *meter, struct meter_sample sample)
{
    note(meter, sample, true);
}

static double share(uint64_t part, uint64_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

static double busyness(const struct source_meter *meter, const struct metered_source *source)
{
    return share(source->sessions, meter->sessions) +
           share((uint64_t)source->opened + source->refused, meter->arrivals) +
           share(source->bytes[0] + source->bytes[1], meter->bytes);
}

size_t source_meter_busiest(const struct source_meter *meter, struct metered_source *busiest,
                            size_t size)
{
    size_t count = 0;

    for (size_t i = 0; i < (size_t)BUCKETS * BUCKET_SOURCES; i++) {
        const struct metered_source *source =
            &meter->sources[i / BUCKET_SOURCES][i % BUCKET_SOURCES];
        size_t place = count;

        if (weight(source) == 0)
            continue;
        while (place > 0 && busyness(meter, &busiest[place - 1]) < busyness(meter, source))
            place--;
        if (place == size)
            continue;
        count = MIN(count + 1, size);
        memmove(busiest + place + 1, busiest + place, (count - place - 1) * sizeof *busiest);
        busiest[place] = *source;
    }
    return count;
}
