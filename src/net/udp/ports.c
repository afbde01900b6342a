#include "net/udp/ports.h"

#include "base/macros.h"
#include "net/outgoing.h"
#include "net/socket.h"
#include "net/system_limits.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* Sessions leave this part of the range. With source addresses it is the top, since other
     * sockets need a port that is free on every address. */
    PORTS_PER_SPARE = 32,
    DRAWS_MAX = 24,
    AVOIDED_S = 60,
    REGAINED_PORTS = 64, /* in the first second after the kernel ran out; it doubles each second */
    REGAINING_S = 18,
};

/* One in so many of the free ports may be avoided for each reason, which bounds the draws. */
static const unsigned avoided_part[PORT_RELEASE_COUNT] = {
    [PORT_ANSWERED] = 32, [PORT_UNANSWERED] = 2};

/* A port's history is one word: the time until which it is avoided, why, and the release's number.
 */
enum {
    UNTIL_SHIFT = 33,
    RELEASE_SHIFT = 32
};

void udp_ports_clear(struct udp_ports *ports)
{
    while (ports->pools.entries) {
        struct port_pool *pool = CONTAINER_OF(ports->pools.entries, struct port_pool, entry);
        table_remove(&ports->pools, &pool->entry);
        free(pool);
    }
}

/* An upstream can be reached only from the sources of its own family. */
static size_t most_of_one_family(const union ip *sources, size_t count)
{
    size_t v6 = 0;

    for (size_t i = 0; i < count; i++)
        v6 += sources[i].sa.sa_family == AF_INET6;
    return MAX(v6, count - v6);
}

struct port_pool *udp_ports_find_pool(struct udp_ports *ports, const struct ip_list *sources)
{
    static const union ip any;
    size_t count = MAX(sources->count, 1);
    const union ip *key = sources->count > 0 ? sources->addresses : &any;
    struct table_entry *entry = table_find(&ports->pools, key, count * sizeof *key);

    if (entry)
        return CONTAINER_OF(entry, struct port_pool, entry);

    struct port_pool *pool = calloc(1, sizeof *pool + count * sizeof *key);
    if (!pool)
        return NULL;
    pool->ports = ports;
    pool->source_count = most_of_one_family(key, count);
    memcpy(pool->sources, key, count * sizeof *key);
    if (table_add(&ports->pools, &pool->entry, pool->sources, count * sizeof *key) == 0)
        return pool;
    free(pool);
    return NULL;
}

long udp_ports_spare(void)
{
    struct port_range range = local_port_range();

    return (range.last - range.first + 1) / PORTS_PER_SPARE;
}

static struct port_range usable_range(void)
{
    struct port_range range = local_port_range();

    range.last = (uint16_t)(range.last - udp_ports_spare());
    return range;
}

void port_pool_refresh(struct port_pool *pool, uint64_t now_ms)
{
    struct port_range range = usable_range();
    long capacity = (range.last - range.first + 1) * (long)pool->source_count;
    uint64_t found_ms = pool->found_ms;
    uint64_t seconds = (MAX(now_ms, found_ms) - found_ms) / 1000;

    if (found_ms > 0 && seconds < REGAINING_S)
        capacity = MIN(capacity, pool->found + ((1L << seconds) - 1) * REGAINED_PORTS);
    if (pool->quotas.of[RESOURCE_UDP_PORTS].capacity != capacity)
        pool->quotas.of[RESOURCE_UDP_PORTS].capacity = capacity;
}

void port_pool_note_exhausted(struct port_pool *pool, uint64_t now_ms)
{
    /* One of those that are counted has just failed to get its port. */
    pool->found = pool->quotas.of[RESOURCE_UDP_PORTS].used - 1;
    pool->found_ms = now_ms;
    port_pool_refresh(pool, now_ms);
}

void udp_ports_release(struct udp_ports *ports, uint16_t port, enum port_release release,
                       uint64_t now_ms)
{
    uint64_t number = atomic_fetch_add_explicit(&ports->releases[release], 1, memory_order_relaxed);

    atomic_store_explicit(&ports->history[port],
                          (now_ms / 1000 + AVOIDED_S) << UNTIL_SHIFT |
                              (uint64_t)release << RELEASE_SHIFT | number,
                          memory_order_release);
}

static bool is_recent(const struct port_pool *pool, enum port_release release, uint32_t number)
{
    int64_t later_releases = (uint32_t)(pool->ports->releases[release] - number - 1);

    return later_releases * avoided_part[release] * (int64_t)pool->source_count <
           quota_left(&pool->quotas, RESOURCE_UDP_PORTS);
}

static bool is_avoided(const struct port_pool *pool, uint16_t port, uint64_t now_ms)
{
    uint64_t history = pool->ports->history[port];
    enum port_release release = history >> RELEASE_SHIFT & 1;

    return (pool->sources[0].sa.sa_family != AF_UNSPEC && port > usable_range().last) ||
           (now_ms / 1000 < history >> UNTIL_SHIFT && is_recent(pool, release, (uint32_t)history));
}

int port_pool_connect(struct port_pool *pool, int fd, const char *interface,
                      const union ip *address, uint64_t now_ms)
{
    for (unsigned draws = 1;; draws++) {
        if (connect(fd, &address->sa, ip_length(address)) < 0)
            return errno == EAGAIN ? -EADDRINUSE : -errno;

        union ip own = socket_local_address(fd);
        bool is_own = outgoing_is_own(&own, address);
        if (draws < DRAWS_MAX && (is_own || is_avoided(pool, ip_port(&own), now_ms))) {
            socket_disconnect(fd);
            int error = socket_bind_interface(fd, interface);
            if (error)
                return error;
            continue;
        }
        /* Where others hold most ports, so many draws show that fewer are free than we count. */
        if (draws == DRAWS_MAX &&
            pool->quotas.of[RESOURCE_UDP_PORTS].capacity < 2 * udp_ports_spare())
            port_pool_note_exhausted(pool, now_ms);
        /* A late reply may have come while the socket had one of the earlier ports. */
        if (draws > 1)
            socket_discard(fd);
        return is_own ? -ECONNREFUSED : ip_port(&own);
    }
}
