#include "server/monitoring.h"

#include "server/endpoint_table.h"
#include "server/internal.h"

#include <stdio.h>

static const char *add(struct monitor *monitor, const struct config *config,
                       const struct endpoint *endpoint)
{
    return monitor_add(monitor, config, endpoint->groups, endpoint->upstreams,
                       endpoint->monitor_share);
}

struct monitor *monitoring_create(struct server *server, const struct config *config,
                                  const struct endpoint_table *table, struct error_text *error_text)
{
    struct monitor *monitor = monitor_create(server_lane(server), server->monitor);
    const char *why = monitor ? NULL : "out of memory";

    for (size_t i = 0; i < table->configured && !why; i++)
        why = add(monitor, config, table->endpoints[i]);
    if (!why)
        return monitor;
    snprintf(error_text->text, sizeof error_text->text, "cannot look up or check upstreams: %s",
             why);
    monitor_destroy(monitor);
    return NULL;
}

void monitoring_replace(struct server *server, struct monitor *monitor)
{
    monitor_destroy(server->monitor);
    server->monitor = monitor;
}

void monitoring_narrow(struct server *server)
{
    const struct endpoint_table *table = server->endpoints;
    uint64_t now_ms = lane_now_ms(server_lane(server));
    struct monitor *monitor = NULL;

    for (size_t i = 0; i < table->configured; i++) {
        if (!endpoint_sessions_depend_on_health(table->endpoints[i], now_ms))
            continue;
        monitor = monitor ? monitor : monitor_create(server_lane(server), server->monitor);
        if (!monitor || add(monitor, NULL, table->endpoints[i]))
            return monitor_destroy(monitor);
    }
    monitoring_replace(server, monitor);
    if (monitor)
        monitor_start(monitor, NULL);
}
