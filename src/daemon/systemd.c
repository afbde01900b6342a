#include "daemon/systemd.h"

#include "server/endpoint_table.h"
#include "server/shared.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    PERIOD_MS = 2000,
    NOTIFICATIONS_PER_WATCHDOG = 3
};

static struct lane *lane_of(const struct notifier *notifier)
{
    return server_lane(notifier->info->server);
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void describe(const struct daemon_info *info, char *text, size_t size)
{
    struct server *server = info->server;
    unsigned open = server_session_count(server);
    size_t endpoints = server_current_endpoints(server)->configured;

    if (info->draining)
        snprintf(text, size, "STATUS=Draining: %u session%s open\n", open, plural(open));
    else
        snprintf(text, size,
                 "STATUS=Serving %zu endpoint%s: %u session%s open, %" PRIu64 " since the start\n",
                 endpoints, plural(endpoints), open, plural(open),
                 (uint64_t)server_shared(server)->last_session_id);
}

static void on_timer(struct timer *timer)
{
    notifier_now(CONTAINER_OF(timer, struct notifier, timer));
}

static bool visit(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    (void)foreach;
    (void)lane_state;
    return true;
}

static void report(struct foreach_lane *foreach)
{
    struct notifier *notifier = CONTAINER_OF(foreach, struct notifier, foreach);
    bool draining = notifier->info->draining;
    char status[sizeof notifier->status];

    if (notifier->period_ms == 0)
        return;
    describe(notifier->info, status, sizeof status);
    bool changed = strcmp(status, notifier->status) != 0;
    if (changed || draining || notifier->feeds_watchdog)
        sd_notifyf(0, "%s%s%s", changed ? status : "",
                   notifier->feeds_watchdog ? "WATCHDOG=1\n" : "",
                   draining ? "EXTEND_TIMEOUT_USEC=30000000\n" : "");
    memcpy(notifier->status, status, sizeof status);
    timer_start(lane_of(notifier), &notifier->timer, notifier->period_ms, on_timer);
}

void notifier_start(struct notifier *notifier, const struct daemon_info *info)
{
    uint64_t watchdog_us;

    if (!getenv("NOTIFY_SOCKET"))
        return;
    notifier->info = info;
    notifier->foreach = (struct foreach_lane){.visit = visit, .finish = report};
    notifier->feeds_watchdog = sd_watchdog_enabled(0, &watchdog_us) > 0;
    notifier->period_ms = notifier->feeds_watchdog
                              ? MIN(watchdog_us / 1000 / NOTIFICATIONS_PER_WATCHDOG + 1, PERIOD_MS)
                              : PERIOD_MS;
    notifier_now(notifier);
}

void notifier_now(struct notifier *notifier)
{
    if (notifier->period_ms > 0 && !notifier->foreach.under_way) {
        timer_cancel(lane_of(notifier), &notifier->timer);
        foreach_lane_start(&notifier->foreach, notifier->info->server);
    }
}

void notifier_stop(struct notifier *notifier)
{
    if (notifier->period_ms > 0)
        timer_cancel(lane_of(notifier), &notifier->timer);
    notifier->period_ms = 0;
}

void systemd_inherit_sockets(struct server *server)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names);

    if (count < 0)
        log_line(LOG_LEVEL_WARNING, "cannot take the sockets from systemd: %s", strerror(-count));
    for (int i = 0; i < count; i++) {
        int error = server_inherit(server, SD_LISTEN_FDS_START + i, names[i]);
        if (error) {
            log_line(LOG_LEVEL_WARNING, "cannot use the socket \"%s\" from systemd: %s", names[i],
                     error == -ESOCKTNOSUPPORT
                         ? "only ListenStream=, and ListenDatagram= with a port, can be served, "
                           "and with Accept=no"
                         : strerror(-error));
            close(SD_LISTEN_FDS_START + i);
        }
        free(names[i]);
    }
    free(names);
}
