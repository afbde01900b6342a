#include "server/source_limits.h"

#include "base/list.h"
#include "base/table.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SECOND_NS UINT64_C(1000000000)

enum {
    /* Past this the oldest is forgiven: refusing would let forged sources lock everyone out. */
    IDLE_MOST = 65536
};

struct source_key {
    uint8_t family;
    uint8_t prefix[8];
};

/* A rate is kept as the time up to which it is spent. That may run a second ahead of the clock. */
struct source {
    struct table_entry entry;
    struct source_key key;
    unsigned sessions;
    struct list idle;
    atomic_uint_fast64_t sessions_spent_ns;
    atomic_uint_fast64_t datagrams_spent_ns;
};

struct sources {
    atomic_uint references;
    pthread_mutex_t lock;
    struct table table;
    struct list idle; /* without sessions, and oldest first */
    size_t idle_count;
};

struct sources *sources_create(void)
{
    struct sources *sources = malloc(sizeof *sources);
    if (!sources)
        return NULL;

    *sources = (struct sources){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&sources->idle);
    if (table_init(&sources->table) == 0)
        return sources;
    free(sources);
    return NULL;
}

struct sources *sources_hold(struct sources *sources)
{
    sources->references++;
    return sources;
}

/* With UINT64_MAX, all of them. */
static void forget_idle(struct sources *sources, uint64_t now_ns)
{
    LIST_EACH (link, &sources->idle) {
        struct source *source = CONTAINER_OF(link, struct source, idle);
        if (sources->idle_count <= IDLE_MOST &&
            (source->sessions_spent_ns > now_ns || source->datagrams_spent_ns > now_ns))
            return;
        list_remove(link);
        sources->idle_count--;
        table_remove(&sources->table, &source->entry);
        free(source);
    }
}

void sources_release(struct sources *sources)
{
    if (!sources || --sources->references > 0)
        return;
    forget_idle(sources, UINT64_MAX);
    pthread_mutex_destroy(&sources->lock);
    free(sources);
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
        allowed = from_ns < now_ns + SECOND_NS ? (now_ns + SECOND_NS - from_ns) / each_ns : 0;
        allowed = MIN(allowed, count);
    } while (allowed > 0 &&
             !atomic_compare_exchange_weak(spent_ns, &before, from_ns + allowed * each_ns));
    return allowed;
}

size_t source_take_datagrams(struct source *source, uint32_t rate, size_t count, uint64_t now_ms)
{
    return spend(&source->datagrams_spent_ns, rate, count, now_ms);
}

/* A new source starts out idle. Returns NULL when out of memory. */
static struct source *find_or_add(struct sources *sources, const union ip *client)
{
    struct source_key key = {.family = (uint8_t)client->sa.sa_family};

    if (key.family == AF_INET)
        memcpy(key.prefix, &client->v4.sin_addr, sizeof client->v4.sin_addr);
    else if (key.family == AF_INET6)
        memcpy(key.prefix, &client->v6.sin6_addr, sizeof key.prefix);
    struct table_entry *entry = table_find(&sources->table, &key, sizeof key);
    if (entry)
        return CONTAINER_OF(entry, struct source, entry);

    struct source *source = calloc(1, sizeof *source);
    if (!source)
        return NULL;
    source->key = key;
    if (table_add(&sources->table, &source->entry, &source->key, sizeof key) < 0) {
        free(source);
        return NULL;
    }
    list_insert(&sources->idle, &source->idle);
    sources->idle_count++;
    return source;
}

struct source *sources_enter(struct sources *sources, const struct endpoint_config *config,
                             const union ip *client, uint64_t now_ms, enum refusal *refusal)
{
    uint32_t most = config->max_sessions_per_source;
    uint32_t rate = config->session_rate_per_source;
    struct source *entered = NULL;

    pthread_mutex_lock(&sources->lock);
    struct source *source = find_or_add(sources, client);
    if (!source)
        *refusal = REFUSAL_MEMORY;
    else if (most > 0 && source->sessions >= most)
        *refusal = REFUSAL_SOURCE_SESSIONS;
    else if (rate > 0 && spend(&source->sessions_spent_ns, rate, 1, now_ms) == 0)
        *refusal = REFUSAL_SOURCE_RATE;
    else
        entered = source;
    if (entered && entered->sessions++ == 0) {
        list_remove(&entered->idle);
        sources->idle_count--;
    }
    pthread_mutex_unlock(&sources->lock);
    return entered;
}

void sources_leave(struct sources *sources, struct source *source, uint64_t now_ms)
{
    pthread_mutex_lock(&sources->lock);
    if (--source->sessions == 0) {
        list_insert(&sources->idle, &source->idle);
        sources->idle_count++;
        forget_idle(sources, now_ms * 1000000);
    }
    pthread_mutex_unlock(&sources->lock);
}
