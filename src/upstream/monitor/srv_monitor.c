#include "upstream/monitor/srv_monitor.h"

#include "base/macros.h"

#include <stdlib.h>

enum {
    NO_MEMORY_RETRY_MS = 1000
};

struct srv_monitor {
    const struct monitor *owner;
    struct lane *lane;
    struct upstream_group *const *groups;
    struct registry *registry;
    struct share *share;
    struct monitor *upstreams; /* of the members of the moment, and of the other upstreams */
    bool is_resolving;         /* some of them have no address, and have yet to be asked for */
    struct task *tried;        /* NULL once it has run */

    struct task changed;
    struct timer update; /* takes the answers of one turn together */
    struct task resolved;
    struct timer deadline; /* for `resolved`; further changes do not put it off */
};

static bool is_waiting(const struct srv_monitor *monitor)
{
    const struct srv_table *table = registry_srv_table(monitor->registry);
    bool waits = monitor->is_resolving || timer_is_armed(&monitor->update);

    for (size_t i = 0; i < table->count && !waits; i++)
        waits = table->by_name[i]->is_awaited;
    return waits;
}

static void update(struct timer *timer);

static void activate(struct timer *timer)
{
    struct srv_monitor *monitor = CONTAINER_OF(timer, struct srv_monitor, deadline);
    struct task *tried = monitor->tried;

    timer_cancel(monitor->lane, timer);
    if (!registry_activate(monitor->registry))
        timer_start(monitor->lane, &monitor->update, NO_MEMORY_RETRY_MS, update);
    if (tried && !is_waiting(monitor)) {
        monitor->tried = NULL;
        tried->run(tried);
    }
}

static void on_resolved(struct task *task)
{
    struct srv_monitor *monitor = CONTAINER_OF(task, struct srv_monitor, resolved);

    monitor->is_resolving = false;
    activate(&monitor->deadline);
}

/* Returns NULL when out of memory. */
static struct monitor *monitor_upstreams(const struct srv_monitor *monitor)
{
    struct monitor *upstreams = monitor_create(monitor->lane, monitor->owner);

    if (upstreams &&
        monitor_add_upstreams(upstreams, monitor->groups, monitor->registry, monitor->share))
        return upstreams;
    monitor_destroy(upstreams);
    return NULL;
}

static void start_upstreams(struct srv_monitor *monitor)
{
    monitor->is_resolving = true;
    monitor_start(monitor->upstreams, &monitor->resolved);
}

static void update(struct timer *timer)
{
    struct srv_monitor *monitor = CONTAINER_OF(timer, struct srv_monitor, update);
    struct monitor *next = registry_update(monitor->registry) ? monitor_upstreams(monitor) : NULL;

    if (!next) {
        timer_start(monitor->lane, timer, NO_MEMORY_RETRY_MS, update);
        return;
    }
    monitor_destroy(monitor->upstreams);
    monitor->upstreams = next;
    if (!timer_is_armed(&monitor->deadline))
        timer_start(monitor->lane, &monitor->deadline, MONITOR_FIRST_ANSWERS_MS, activate);
    start_upstreams(monitor);
}

static void on_changed(struct task *task)
{
    struct srv_monitor *monitor = CONTAINER_OF(task, struct srv_monitor, changed);

    if (!timer_is_armed(&monitor->update))
        timer_start(monitor->lane, &monitor->update, 0, update);
}

struct srv_monitor *srv_monitor_create(const struct monitor *owner, struct lane *lane,
                                       struct resolver *resolver,
                                       struct upstream_group *const *groups,
                                       struct registry *registry, struct share *share)
{
    const struct srv_table *table = registry_srv_table(registry);
    struct srv_monitor *monitor = malloc(sizeof *monitor);

    if (!monitor)
        return NULL;
    *monitor = (struct srv_monitor){
        .owner = owner,
        .lane = lane,
        .groups = groups,
        .registry = registry,
        .share = share,
        .changed.run = on_changed,
        .resolved.run = on_resolved,
    };
    for (size_t i = 0; i < table->count; i++)
        srv_add_user(table->by_name[i], lane, resolver, share);
    monitor->upstreams = monitor_upstreams(monitor);
    if (monitor->upstreams)
        return monitor;
    srv_monitor_destroy(monitor);
    return NULL;
}

void srv_monitor_destroy(struct srv_monitor *monitor)
{
    if (!monitor)
        return;

    const struct srv_table *table = registry_srv_table(monitor->registry);
    for (size_t i = 0; i < table->count; i++)
        srv_remove_user(table->by_name[i]);
    timer_cancel(monitor->lane, &monitor->update);
    timer_cancel(monitor->lane, &monitor->deadline);
    monitor_destroy(monitor->upstreams);
    free(monitor);
}

bool srv_monitor_start(struct srv_monitor *monitor, struct task *tried)
{
    const struct srv_table *table = registry_srv_table(monitor->registry);

    for (size_t i = 0; i < table->count; i++)
        srv_start(table->by_name[i], &monitor->changed);
    start_upstreams(monitor);
    monitor->tried = is_waiting(monitor) ? tried : NULL;
    return monitor->tried;
}
