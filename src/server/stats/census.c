#include "server/stats/census.h"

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

struct census {
    struct list link;
    struct hash_key key;
    uint64_t last_id;
    uint64_t interval_ms;
    uint64_t sessions; /* these three are of all sources */
    uint64_t arrivals;
    uint64_t bytes;
    struct census_source sources[BUCKETS][BUCKET_SOURCES];
    size_t baseline_count;
    struct baseline baselines[];
};

void censuses_init(struct censuses *censuses)
{
    pthread_mutex_init(&censuses->lock, NULL);
    list_init(&censuses->listeners);
}

struct census *census_create(unsigned session_count, uint64_t last_id, uint64_t interval_ms)
{
    size_t count = MIN(4 * (size_t)session_count + BASELINE_PROBES, BASELINES_MAX);
    struct census *census = calloc(1, sizeof *census + count * sizeof(struct baseline));

    if (!census || hash_key_generate(&census->key) < 0) {
        free(census);
        return NULL;
    }
    census->last_id = last_id;
    census->interval_ms = interval_ms;
    census->baseline_count = count;
    return census;
}

/* The session's baseline, a free one, or NULL if there is no room. */
static struct baseline *find_baseline(struct census *census, uint64_t id)
{
    uint64_t start = hash_bytes(&census->key, &id, sizeof id) >> 1;

    for (unsigned i = 0; i < BASELINE_PROBES; i++) {
        struct baseline *baseline = &census->baselines[(start + i) % census->baseline_count];
        if (baseline->id == id || baseline->id == 0)
            return baseline;
    }
    return NULL;
}

void census_note_at_start(struct census *census, struct census_sample sample)
{
    struct baseline *baseline = find_baseline(census, sample.id);

    if (baseline)
        *baseline = (struct baseline){sample.id, {sample.bytes[0], sample.bytes[1]}};
}

/* An old session without a baseline is taken to have kept its average rate. */
static void keep_recent_bytes(struct census *census, struct census_sample *sample)
{
    const struct baseline *baseline = find_baseline(census, sample->id);

    for (size_t side = 0; side < ARRAY_LENGTH(sample->bytes); side++) {
        if (baseline && baseline->id == sample->id)
            sample->bytes[side] -= baseline->bytes[side];
        else if (sample->age_ms > census->interval_ms)
            sample->bytes[side] = sample->bytes[side] / sample->age_ms * census->interval_ms;
    }
}

/* 0 for a free place. */
static uint64_t weight(const struct census_source *source)
{
    return ((uint64_t)source->sessions + source->opened + source->refused) * SESSION_WEIGHT +
           source->bytes[0] + source->bytes[1];
}

/* In a full bucket, a new source takes the place of the lightest. */
static struct census_source *find_source(struct census *census, const union ip *client)
{
    bool is_subnet = client->sa.sa_family == AF_INET6 && !ip_is_loopback(client);
    struct prefix prefix = prefix_widen(prefix_of(client), is_subnet ? IPV6_HOST_BITS : 0);
    struct census_source *bucket =
        census->sources[hash_bytes(&census->key, &prefix, sizeof prefix) % BUCKETS];
    struct census_source *lightest = bucket;

    for (struct census_source *source = bucket; source < bucket + BUCKET_SOURCES; source++) {
        if (memcmp(&source->source, &prefix, sizeof prefix) == 0)
            return source;
        if (weight(source) < weight(lightest))
            lightest = source;
    }
    *lightest = (struct census_source){.source = prefix};
    return lightest;
}

static void note(struct census *census, struct census_sample sample, bool is_open)
{
    struct census_source *source = find_source(census, sample.client);
    bool is_new = sample.id > census->last_id;

    if (!is_new && !sample.is_refusal)
        keep_recent_bytes(census, &sample);
    source->sessions += is_open;
    source->opened += is_new;
    source->refused += sample.is_refusal;
    source->bytes[0] += sample.bytes[0];
    source->bytes[1] += sample.bytes[1];
    census->sessions += is_open;
    census->arrivals += is_new || sample.is_refusal;
    census->bytes += sample.bytes[0] + sample.bytes[1];
}

void censuses_note(struct censuses *censuses, struct census_sample sample)
{
    pthread_mutex_lock(&censuses->lock);
    LIST_EACH (link, &censuses->listeners)
        note(CONTAINER_OF(link, struct census, link), sample, false);
    pthread_mutex_unlock(&censuses->lock);
}

void census_listen(struct census *census, struct censuses *censuses)
{
    pthread_mutex_lock(&censuses->lock);
    list_insert(&censuses->listeners, &census->link);
    censuses->listening++;
    pthread_mutex_unlock(&censuses->lock);
}

void census_stop_listening(struct census *census, struct censuses *censuses)
{
    pthread_mutex_lock(&censuses->lock);
    list_remove(&census->link);
    censuses->listening--;
    pthread_mutex_unlock(&censuses->lock);
}

void census_note_at_end(struct census *census, struct census_sample sample)
{
    note(census, sample, true);
}

static double share(uint64_t part, uint64_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

static double busyness(const struct census *census, const struct census_source *source)
{
    return share(source->sessions, census->sessions) +
           share((uint64_t)source->opened + source->refused, census->arrivals) +
           share(source->bytes[0] + source->bytes[1], census->bytes);
}

size_t census_busiest(const struct census *census, struct census_source *busiest, size_t size)
{
    size_t count = 0;

    for (size_t i = 0; i < (size_t)BUCKETS * BUCKET_SOURCES; i++) {
        const struct census_source *source =
            &census->sources[i / BUCKET_SOURCES][i % BUCKET_SOURCES];
        size_t place = count;

        if (weight(source) == 0)
            continue;
        while (place > 0 && busyness(census, &busiest[place - 1]) < busyness(census, source))
            place--;
        if (place == size)
            continue;
        count = MIN(count + 1, size);
        memmove(busiest + place + 1, busiest + place, (count - place - 1) * sizeof *busiest);
        busiest[place] = *source;
    }
    return count;
}
