#include "net/socket_pool.h"

#include "base/macros.h"
#include "net/failure.h"
#include "net/socket.h"

#include <sys/param.h>

enum {
    TRIM_MS = 500,
    /* With fewer descriptors free, as a part or as a number, sessions have more need of them. */
    FREE_PART_MIN = 8,
    FREE_MIN = 2 * SOCKET_POOL_MAX,
};

static void discard_late_input(struct watch *watch, uint32_t events)
{
    (void)events;
    failure_take_icmp(watch->fd);
    socket_discard(watch->fd);
}

static void ignore_events(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
}

static void watch_spare(const struct socket_pool *pool, struct spare_socket *spare)
{
    watch_moved(pool->lane, &spare->watch,
                pool->type == SOCK_DGRAM ? discard_late_input : ignore_events);
}

static void remove_spare(struct socket_pool *pool, struct spare_socket *spare)
{
    const struct spare_socket *last = &pool->spare[--pool->count];

    if (spare != last) {
        *spare = *last;
        watch_spare(pool, spare);
    }
    pool->unused = MIN(pool->unused, pool->count);
    share_give(pool->share, RESOURCE_DESCRIPTORS, 1);
}

bool socket_pool_lend(struct socket_pool *pool, const struct socket_kind *kind, struct watch *watch,
                      watch_ready *ready)
{
    for (unsigned i = pool->count; i-- > 0;) {
        if (pool->spare[i].kind.reports_tos == kind->reports_tos &&
            ip_equal(&pool->spare[i].kind.address, &kind->address)) {
            *watch = pool->spare[i].watch;
            watch_moved(pool->lane, watch, ready);
            remove_spare(pool, &pool->spare[i]);
            return true;
        }
    }
    return false;
}

static void close_spares(struct socket_pool *pool, unsigned count)
{
    while (count-- > 0) {
        watch_close(pool->lane, &pool->spare[count].watch);
        remove_spare(pool, &pool->spare[count]);
    }
}

static void trim(struct timer *timer)
{
    struct socket_pool *pool = CONTAINER_OF(timer, struct socket_pool, trim);

    close_spares(pool, pool->unused);
    pool->unused = pool->count;
    if (pool->count > 0)
        timer_start(pool->lane, timer, TRIM_MS, trim);
}

static bool descriptors_are_short(const struct socket_pool *pool)
{
    const struct quotas *quotas = pool->share->quotas;
    long left = quota_left(quotas, RESOURCE_DESCRIPTORS);

    return left < FREE_MIN || left * FREE_PART_MIN < quotas->of[RESOURCE_DESCRIPTORS].capacity;
}

void socket_pool_offer(struct socket_pool *pool, const struct socket_kind *kind,
                       struct watch *watch)
{
    if (pool->count == SOCKET_POOL_MAX || descriptors_are_short(pool))
        return;

    struct spare_socket *spare = &pool->spare[pool->count++];
    *spare = (struct spare_socket){*watch, *kind};
    *watch = (struct watch){.fd = -1};
    watch_spare(pool, spare);
    share_give(pool->share, RESOURCE_DESCRIPTORS, -1);
    if (!timer_is_armed(&pool->trim))
        timer_start(pool->lane, &pool->trim, TRIM_MS, trim);
}

void socket_pool_give_way(struct socket_pool *pool)
{
    if (pool->count > 0 && descriptors_are_short(pool))
        socket_pool_clear(pool);
}

void socket_pool_clear(struct socket_pool *pool)
{
    timer_cancel(pool->lane, &pool->trim);
    close_spares(pool, pool->count);
}
