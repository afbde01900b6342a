#include "admin/metrics_daemon.h"

#include "server/shared.h"

#include <inttypes.h>

void metrics_declare(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP arknetd_%s %s\n# TYPE arknetd_%s %s\n", name, help, name, type);
}

static void write_gauge(FILE *out, const char *name, const char *help, long value)
{
    metrics_declare(out, name, "gauge", help);
    fprintf(out, "arknetd_%s %ld\n", name, value);
}

static void write_results(FILE *out, const char *name, const char *help, uint64_t succeeded,
                          uint64_t failed)
{
    metrics_declare(out, name, "counter", help);
    fprintf(out, "arknetd_%s{result=\"success\"} %" PRIu64 "\n", name, succeeded);
    fprintf(out, "arknetd_%s{result=\"failure\"} %" PRIu64 "\n", name, failed);
}

static void write_process(FILE *out, const struct daemon_info *info)
{
    const struct quotas *quotas = &server_shared(info->server)->quotas;

    metrics_declare(out, "build_info", "gauge", "The version that is running.");
    fputs("arknetd_build_info{version=\"" PACKAGE_VERSION "\"} 1\n", out);
    write_gauge(out, "start_time_seconds", "When counting began, in Unix time.",
                info->stats.started);
    write_gauge(out, "draining", "1 while a stop waits for sessions.", info->draining);
    write_results(out, "reloads_total", "Reloads that were asked for.",
                  info->stats.reloads_succeeded, info->stats.reloads_failed);
    write_results(out, "upgrades_total", "Upgrades that were asked for.",
                  info->stats.upgrades_succeeded, info->stats.upgrades_failed);
    write_gauge(out, "predecessor_sessions", "Sessions that earlier processes still hold.",
                predecessors_count_sessions(info->predecessors));
    write_gauge(out, "last_reload_successful", "0 while the latest reload is one that failed.",
                !info->last_reload_failed);
    write_gauge(out, "descriptors_capacity", "Descriptors for listeners, sessions and pipes.",
                quotas->of[RESOURCE_DESCRIPTORS].capacity);
    write_gauge(out, "descriptors_left", "Descriptors that are still free.",
                quota_left(quotas, RESOURCE_DESCRIPTORS));
    write_gauge(out, "tls_handshakes_in_progress", "TLS handshakes that are in progress.",
                quotas->of[RESOURCE_CLIENT_HANDSHAKES].used +
                    quotas->of[RESOURCE_UPSTREAM_HANDSHAKES].used);
}

static void write_lanes(FILE *out, const struct server *server)
{
    metrics_declare(out, "lane_sessions", "gauge", "Sessions on the lane.");
    for (unsigned i = 0; i < server_lane_count(server); i++)
        fprintf(out, "arknetd_lane_sessions{lane=\"%u\"} %u\n", i,
                server_lane_status(server, i).sessions);
    metrics_declare(out, "lane_busy_seconds_total", "counter",
                    "Time that the lane was not waiting.");
    for (unsigned i = 0; i < server_lane_count(server); i++)
        fprintf(out, "arknetd_lane_busy_seconds_total{lane=\"%u\"} %.6f\n", i,
                (double)server_lane_status(server, i).busy_ns / 1e9);
}

void metrics_write_daemon(FILE *out, const struct daemon_info *info)
{
    write_process(out, info);
    write_lanes(out, info->server);
}
