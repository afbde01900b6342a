#include "daemon/systemd.h"

#include "server/internal.h"
#include "server/roster.h"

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
    PULSES_PER_WATCHDOG = 3
};

static struct lane *lane_of(const struct pulse *pulse)
{
    return server_lane(pulse->vitals->server);
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void describe(const struct vitals *vitals, char *text, size_t size)
{
    const struct server *server = vitals->server;
    unsigned open = server_session_count(server);
    size_t endpoints = server->roster->configured;

    if (vitals->draining)
        snprintf(text, size, "STATUS=Draining: %u session%s open\n", open, plural(open));
    else
        snprintf(text, size,
                 "STATUS=Serving %zu endpoint%s: %u session%s open, %" PRIu64 " since the start\n",
                 endpoints, plural(endpoints), open, plural(open),
                 (uint64_t)server->last_session_id);
}

static void on_timer(struct timer *timer)
{
    pulse_now(CONTAINER_OF(timer, struct pulse, timer));
}

static bool visit(struct tour *tour, struct shard *shard)
{
    (void)tour;
    (void)shard;
    return true;
}

static void report(struct tour *tour)
{
    struct pulse *pulse = CONTAINER_OF(tour, struct pulse, tour);
    bool draining = pulse->vitals->draining;
    char status[sizeof pulse->status];

    if (pulse->period_ms == 0)
        return;
    describe(pulse->vitals, status, sizeof status);
    bool changed = strcmp(status, pulse->status) != 0;
    if (changed || draining || pulse->feeds_watchdog)
        sd_notifyf(0, "%s%s%s", changed ? status : "", pulse->feeds_watchdog ? "WATCHDOG=1\n" : "",
                   draining ? "EXTEND_TIMEOUT_USEC=30000000\n" : "");
    memcpy(pulse->status, status, sizeof status);
    timer_start(lane_of(pulse), &pulse->timer, pulse->period_ms, on_timer);
}

void pulse_start(struct pulse *pulse, const struct vitals *vitals)
{
    uint64_t watchdog_us;

    if (!getenv("NOTIFY_SOCKET"))
        return;
    pulse->vitals = vitals;
    pulse->tour = (struct tour){.visit = visit, .finish = report};
    pulse->feeds_watchdog = sd_watchdog_enabled(0, &watchdog_us) > 0;
    pulse->period_ms = pulse->feeds_watchdog
                           ? MIN(watchdog_us / 1000 / PULSES_PER_WATCHDOG + 1, PERIOD_MS)
                           : PERIOD_MS;
    pulse_now(pulse);
}

void pulse_now(struct pulse *pulse)
{
    if (pulse->period_ms > 0 && !pulse->tour.under_way) {
        timer_cancel(lane_of(pulse), &pulse->timer);
        tour_start(&pulse->tour, pulse->vitals->server);
    }
}

void pulse_stop(struct pulse *pulse)
{
    if (pulse->period_ms > 0)
        timer_cancel(lane_of(pulse), &pulse->timer);
    pulse->period_ms = 0;
}

void activation_inherit(struct server *server)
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
