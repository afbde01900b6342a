#include "upstream/monitor.h"

#include "upstream/lookup.h"

#include <stdlib.h>

enum {
    FIRST_ANSWERS_MS = 1000
};

struct monitor {
    struct lane *lane;
    struct resolver *resolver; /* made for the first name */
    struct list entries;
    size_t check_count;

    struct task *prepared; /* NULL before the start, and once it has run */
    size_t unanswered;
    struct timer timeout;
};

/* An upstream that has a name, a check, or both. */
struct monitor_entry {
    struct list link;
    struct monitor *monitor;
    struct lookup lookup; /* unused without its resolver */
    struct check *check;  /* or NULL */
    struct group_settings *settings;
};

struct monitor *monitor_create(struct lane *lane)
{
    struct monitor *monitor = malloc(sizeof *monitor);

    if (monitor) {
        *monitor = (struct monitor){.lane = lane};
        list_init(&monitor->entries);
    }
    return monitor;
}

void monitor_destroy(struct monitor *monitor)
{
    if (!monitor)
        return;
    resolver_destroy(monitor->resolver);
    timer_cancel(monitor->lane, &monitor->timeout);
    LIST_EACH (link, &monitor->entries) {
        struct monitor_entry *entry = CONTAINER_OF(link, struct monitor_entry, link);
        lookup_stop(&entry->lookup);
        check_release(entry->check);
        free(entry);
    }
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

static void on_first_try(struct lookup *lookup)
{
    struct monitor *monitor = CONTAINER_OF(lookup, struct monitor_entry, lookup)->monitor;

    if (--monitor->unanswered == 0)
        report_prepared(&monitor->timeout);
}

const char *monitor_add(struct monitor *monitor, const struct config *config,
                        struct group_settings *settings, const struct registry *registry,
                        struct share *share)
{

    const char *why = NULL;

    for (size_t i = 0; i < registry_count(registry); i++) {
        struct upstream *upstream = registry_get(registry, i).upstream;
        bool named = upstream->address.kind == ADDRESS_NAME;
        bool checked = group_settings_has_check(settings);

        if (!named && !checked)
            continue;
        if (named && !monitor->resolver &&
            !(monitor->resolver = resolver_create(monitor->lane, config->nameservers,
                                                  config->nameserver_count, &why)))
            return why;
        struct monitor_entry *entry = malloc(sizeof *entry);
        if (!entry)
            return "out of memory";
        *entry = (struct monitor_entry){
            .monitor = monitor,
            .lookup = {.lane = monitor->lane,
                       .resolver = named ? monitor->resolver : NULL,
                       .upstream = upstream,
                       .family = settings->source.sa.sa_family},
            .settings = settings,
        };
        list_insert(&monitor->entries, &entry->link);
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
    LIST_EACH (link, &monitor->entries) {
        struct monitor_entry *entry = CONTAINER_OF(link, struct monitor_entry, link);
        if (entry->lookup.upstream->host_count == 0) {
            entry->lookup.tried = on_first_try;
            monitor->unanswered++;
        }
        if (entry->lookup.resolver)
            lookup_start(&entry->lookup);
        /* Spread over the interval, many checks come to a steady trickle. */
        if (entry->check)
            check_configure(entry->check, entry->settings,
                            entry->settings->check.interval_ms * checks++ / monitor->check_count);
    }
    if (monitor->unanswered > 0)
        timer_start(monitor->lane, &monitor->timeout, FIRST_ANSWERS_MS, report_prepared);
    else
        report_prepared(&monitor->timeout);
}
