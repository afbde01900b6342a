#include "upstream/monitor.h"

#include "runtime/timer.h"
#include "upstream/lookup.h"

#include <stdlib.h>

enum {
    FIRST_ANSWERS_MS = 1000
};

struct monitor {
    struct lane *lane;
    struct resolver *resolver;
    const struct config *config; /* if there are names; valid until the start */
    struct list entries;
    size_t check_count;

    struct task *prepared; /* NULL before the start, and once it has run */
    size_t unanswered;
    struct task tried;
    struct timer timeout;
};

/* An upstream that has a name, a check, or both. */
struct monitor_entry {
    struct list link;
    struct lookup *lookup; /* or NULL */
    struct check *check;   /* or NULL */
    struct group_settings *settings;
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

const char *monitor_add(struct monitor *monitor, const struct config *config,
                        struct group_settings *settings, const struct registry *registry,
                        struct share *share)
{
    for (size_t i = 0; i < registry_count(registry); i++) {
        struct upstream *upstream = registry_get(registry, i).upstream;
        bool named = upstream->address.kind == ADDRESS_NAME;
        bool checked = group_settings_has_check(settings);

        if (!named && !checked)
            continue;
        struct monitor_entry *entry = malloc(sizeof *entry);
        if (!entry)
            return "out of memory";
        *entry = (struct monitor_entry){.settings = settings};
        list_insert(&monitor->entries, &entry->link);
        if (named &&
            !(entry->lookup = lookup_acquire(upstream, monitor->lane, monitor->resolver, share)))
            return "out of memory";
        if (named)
            monitor->config = config;
        if (checked && !(entry->check = check_acquire(upstream, monitor->lane, share)))
            return "out of memory";
        monitor->check_count += checked;
    }
    return NULL;
}

void monitor_start(struct monitor *monitor, struct task *prepared)
{
    size_t checks = 0;

    monitor->prepared = prepared;
    monitor->tried.run = on_first_try;
    LIST_EACH (link, &monitor->entries) {
        struct monitor_entry *entry = CONTAINER_OF(link, struct monitor_entry, link);
        if (entry->lookup)
            monitor->unanswered +=
                lookup_start(entry->lookup, (sa_family_t)ip_list_family(&entry->settings->sources),
                             &monitor->tried);
        /* Spread over the interval, many checks come to a steady trickle. */
        if (entry->check)
            check_configure(entry->check, entry->settings,
                            entry->settings->check.interval_ms * checks++ / monitor->check_count);
    }
    if (monitor->config)
        resolver_configure(monitor->resolver, monitor->config->nameservers,
                           monitor->config->nameserver_count);
    if (monitor->unanswered > 0)
        timer_start(monitor->lane, &monitor->timeout, FIRST_ANSWERS_MS, report_prepared);
    else
        report_prepared(&monitor->timeout);
}
