#include "upstream/monitor/monitor.h"

#include "runtime/timer.h"
#include "upstream/monitor/lookup.h"
#include "upstream/monitor/srv_monitor.h"

#include <stdlib.h>

struct monitor {
    struct lane *lane;
    struct resolver *resolver;
    const struct config *config; /* or NULL; valid until the start */
    bool has_names;
    struct list entries;
    size_t check_count;

    struct task *prepared; /* NULL before the start, and once it has run */
    size_t unanswered;
    struct task tried;
    struct timer timeout;
};

/* An upstream that has a name, a check, or both; or else a whole endpoint with SRV records. */
struct monitor_entry {
    struct list link;
    struct lookup *lookup; /* or NULL */
    struct check *check;   /* or NULL */
    struct group_settings *settings;
    struct srv_monitor *srv; /* or NULL */
};

struct monitor *monitor_create(struct lane *lane, const struct monitor *previous)
{
    struct monitor *monitor = malloc(sizeof *monitor);

    if (!monitor)
        return NULL;
    *monitor = (struct monitor){
        .lane = lane,
        .resolver = previous ? resolver_hold(previous->resolver) : resolver_create(lane),
    };
    list_init(&monitor->entries);
    if (monitor->resolver)
        return monitor;
    free(monitor);
    return NULL;
}

void monitor_destroy(struct monitor *monitor)
{
    if (!monitor)
        return;
    timer_cancel(monitor->lane, &monitor->timeout);
    LIST_EACH (link, &monitor->entries) {
        struct monitor_entry *entry = CONTAINER_OF(link, struct monitor_entry, link);
        lookup_release(entry->lookup);
        check_release(entry->check);
        srv_monitor_destroy(entry->srv);
        free(entry);
    }
    resolver_release(monitor->resolver);
    free(monitor);
}

static void report_prepared(struct timer *timer)
{
    struct monitor *monitor = CONTAINER_OF(timer, struct monitor, timeout);
    struct task *prepared = monitor->prepared;

    timer_cancel(monitor->lane, timer);
    monitor->prepared = NULL;
    if (prepared)
        prepared->run(prepared);
}

static void on_first_try(struct task *task)
{
    struct monitor *monitor = CONTAINER_OF(task, struct monitor, tried);

    if (--monitor->unanswered == 0)
        report_prepared(&monitor->timeout);
}

bool monitor_add_upstreams(struct monitor *monitor, struct upstream_group *const *groups,
                           const struct registry *registry, struct share *share)
{
    for (size_t i = 0; i < registry_count(registry); i++) {
        struct member member = registry_get(registry, i);
        struct upstream *upstream = member.upstream;
        struct group_settings *settings = group_settings(groups[member.route]);
        bool named = upstream->address.kind == ADDRESS_NAME;
        bool checked = group_settings_has_check(settings);

        if (!named && !checked)
            continue;
        struct monitor_entry *entry = malloc(sizeof *entry);
        if (!entry)
            return false;
        *entry = (struct monitor_entry){.settings = settings};
        list_insert(&monitor->entries, &entry->link);
        if (named &&
            !(entry->lookup = lookup_acquire(upstream, monitor->lane, monitor->resolver, share)))
            return false;
        monitor->has_names |= named;
        if (checked && !(entry->check = check_acquire(upstream, monitor->lane, share)))
            return false;
        monitor->check_count += checked;
    }
    return true;
}

const char *monitor_add(struct monitor *monitor, const struct config *config,
                        struct upstream_group *const *groups, struct registry *registry,
                        struct share *share)
{
    monitor->config = config;
    if (!registry_srv_table(registry))
        return monitor_add_upstreams(monitor, groups, registry, share) ? NULL : "out of memory";

    struct monitor_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return "out of memory";
    list_insert(&monitor->entries, &entry->link);
    monitor->has_names = true;
    entry->srv =
        srv_monitor_create(monitor, monitor->lane, monitor->resolver, groups, registry, share);
    return entry->srv ? NULL : "out of memory";
}

void monitor_start(struct monitor *monitor, struct task *prepared)
{
    size_t checks = 0;
    unsigned wait_ms = MONITOR_FIRST_ANSWERS_MS;

    monitor->prepared = prepared;
    monitor->tried.run = on_first_try;
    LIST_EACH (link, &monitor->entries) {
        struct monitor_entry *entry = CONTAINER_OF(link, struct monitor_entry, link);
        if (entry->srv && srv_monitor_start(entry->srv, &monitor->tried)) {
            monitor->unanswered++;
            wait_ms = 2 * MONITOR_FIRST_ANSWERS_MS;
        }
        if (entry->lookup)
            monitor->unanswered +=
                lookup_start(entry->lookup, (sa_family_t)ip_list_family(&entry->settings->sources),
                             &monitor->tried);
        /* Spread over the interval, many checks come to a steady trickle. */
        if (entry->check)
            check_configure(entry->check, entry->settings,
                            entry->settings->check.interval_ms * checks++ / monitor->check_count);
    }
    if (monitor->config && monitor->has_names)
        resolver_configure(monitor->resolver, monitor->config->nameservers,
                           monitor->config->nameserver_count);
    if (monitor->unanswered > 0)
        timer_start(monitor->lane, &monitor->timeout, wait_ms, report_prepared);
    else
        report_prepared(&monitor->timeout);
}
