#include "server/limits/source_limits.h"

#include "base/list.h"
#include "base/table.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SECOND_NS UINT64_C(1000000000)

enum {
    /* Past this the oldest is forgiven: refusing would let forged sources lock everyone out. */
    IDLE_MAX = 65536
};

struct source_key {
    uint8_t family;
    uint8_t prefix[8];
};

/* A rate is kept as the time up to which it is spent. That may run a second ahead of the clock. */
struct source_usage {
    struct table_entry entry;
    struct source_key key;
    unsigned sessions;
    struct list idle;
    atomic_uint_fast64_t sessions_spent_ns;
    atomic_uint_fast64_t datagrams_spent_ns;
    struct bucket buckets[2];
};

struct source_limits {
    atomic_uint references;
    pthread_mutex_t lock;
    struct table table;
    struct list idle; /* without sessions, and oldest first */
    size_t idle_count;
};

struct source_limits *source_limits_create(void)
{
    struct source_limits *source_limits = malloc(sizeof *source_limits);
    if (!source_limits)
        return NULL;

    *source_limits = (struct source_limits){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&source_limits->idle);
    if (table_init(&source_limits->table) == 0)
        return source_limits;
    free(source_limits);
    return NULL;
}

struct source_limits *source_limits_hold(struct source_limits *source_limits)
{
    source_limits->references++;
    return source_limits;
}

static bool is_in_debt(const struct source_usage *source, int64_t now_ns)
{
    return source->sessions_spent_ns > (uint64_t)now_ns ||
           source->datagrams_spent_ns > (uint64_t)now_ns ||
           !bucket_is_full(&source->buckets[SIDE_CLIENT], now_ns) ||
           !bucket_is_full(&source->buckets[SIDE_UPSTREAM], now_ns);
}

/* With INT64_MAX, all of them. */
static void forget_idle(struct source_limits *source_limits, int64_t now_ns)
{
    LIST_EACH (link, &source_limits->idle) {
        struct source_usage *source = CONTAINER_OF(link, struct source_usage, idle);
        if (source_limits->idle_count <= IDLE_MAX && is_in_debt(source, now_ns))
            return;
        list_remove(link);
        source_limits->idle_count--;
        table_remove(&source_limits->table, &source->entry);
        free(source);
    }
}

void source_limits_release(struct source_limits *source_limits)
{
    if (!source_limits || --source_limits->references > 0)
        return;
    forget_idle(source_limits, INT64_MAX);
    pthread_mutex_destroy(&source_limits->lock);
    free(source_limits);
}

static size_t spend(atomic_uint_fast64_t *spent_ns, uint32_t rate, size_t count, uint64_t now_ms)
{
    uint64_t now_ns = now_ms * 1000000;
    uint64_t each_ns = SECOND_NS / rate;
    uint_fast64_t before = *spent_ns;
    uint64_t from_ns;
    size_t allowed;

    do {
        from_ns = MAX(before, now_ns);
        uint64_t left_ns = from_ns < now_ns + SECOND_NS ? now_ns + SECOND_NS - from_ns : 0;
        allowed = (size_t)MIN(left_ns / each_ns, count);
    } while (allowed > 0 &&
             !atomic_compare_exchange_weak(spent_ns, &before, from_ns + allowed * each_ns));
    return allowed;
}

size_t source_limits_take_datagrams(struct source_usage *source, uint32_t rate, size_t count,
                                    uint64_t now_ms)
{
    return spend(&source->datagrams_spent_ns, rate, count, now_ms);
}

struct bucket *source_limits_buckets(struct source_usage *source)
{
    return source->buckets;
}

/* A new source starts out idle. Returns NULL when out of memory. */
static struct source_usage *find_or_add(struct source_limits *source_limits, const union ip *client)
{
    struct source_key key = {.family = (uint8_t)client->sa.sa_family};

    if (key.family == AF_INET)
        memcpy(key.prefix, &client->v4.sin_addr, sizeof client->v4.sin_addr);
    else if (key.family == AF_INET6)
        memcpy(key.prefix, &client->v6.sin6_addr, sizeof key.prefix);
    struct table_entry *entry = table_find(&source_limits->table, &key, sizeof key);
    if (entry)
        return CONTAINER_OF(entry, struct source_usage, entry);

    struct source_usage *source = calloc(1, sizeof *source);
    if (!source)
        return NULL;
    source->key = key;
    if (table_add(&source_limits->table, &source->entry, &source->key, sizeof key) < 0) {
        free(source);
        return NULL;
    }
    list_insert(&source_limits->idle, &source->idle);
    source_limits->idle_count++;
    return source;
}

struct source_usage *source_limits_enter(struct source_limits *source_limits,
                                         const struct endpoint_config *config,
                                         const union ip *client, uint64_t now_ms,
                                         enum refusal *refusal)
{
    uint32_t max = config->max_sessions_per_source;
    uint32_t rate = config->session_rate_per_source;
    struct source_usage *entered = NULL;

    pthread_mutex_lock(&source_limits->lock);
    struct source_usage *source = find_or_add(source_limits, client);
    if (!source)
        *refusal = REFUSAL_MEMORY;
    else if (max > 0 && source->sessions >= max)
        *refusal = REFUSAL_SOURCE_SESSIONS;
    else if (rate > 0 && spend(&source->sessions_spent_ns, rate, 1, now_ms) == 0)
        *refusal = REFUSAL_SOURCE_RATE;
    else
        entered = source;
    if (entered && entered->sessions++ == 0) {
        list_remove(&entered->idle);
        source_limits->idle_count--;
    }
    pthread_mutex_unlock(&source_limits->lock);
    return entered;
}

void source_limits_leave(struct source_limits *source_limits, struct source_usage *source,
                         uint64_t now_ms)
{
    pthread_mutex_lock(&source_limits->lock);
    if (--source->sessions == 0) {
        list_insert(&source_limits->idle, &source->idle);
        source_limits->idle_count++;
        forget_idle(source_limits, (int64_t)now_ms * MILLISECOND_NS);
    }
    pthread_mutex_unlock(&source_limits->lock);
}
