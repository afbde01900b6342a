#include "admin/metrics.h"

#include "admin/endpoint_cursor.h"
#include "base/text.h"
#include "config/reader/schema.h"
#include "server/shared.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* One protocol of one endpoint. */
struct row {
    const struct endpoint *endpoint;
    enum protocol protocol;
    char name[2 * BOUND_NAME_BYTES + 1]; /* quoted */
    counter sessions;
    counter queue_depth;
    counter offloaded;
    struct counters sum;
};

/* A metric whose values stand side by side in a row. */
struct family {
    const char *name;
    const char *type;
    const char *help;
    size_t offset;
    bool (*is_for)(const struct row *row); /* optional: then there is no protocol label */
    const char *label;                     /* that tells the values apart, if there are several */
    const char *const *label_values;
    size_t count;
    bool in_seconds; /* the values are in milliseconds */
};

static const char *const directions[] = {[SIDE_CLIENT] = "in", [SIDE_UPSTREAM] = "out"};

static const char *const handshake_kinds[] = {"full", "resumed"};

static bool is_udp(const struct row *row)
{
    return row->protocol == PROTOCOL_UDP;
}

static bool is_tls(const struct row *row)
{
    return !is_udp(row) && row->endpoint->config->terminates_tls;
}

static bool forwards_tcp(const struct row *row)
{
    return !is_udp(row) && !row->endpoint->config->echo;
}

#define AT(field) .offset = offsetof(struct row, field)
#define BY(name, values) .label = (name), .label_values = (values), .count = ARRAY_LENGTH(values)

static const struct family families[] = {
    {"sessions", "gauge", "Sessions that are open.", AT(sessions), .count = 1},
    {"sessions_opened_total", "counter", "Sessions that began.", AT(sum.opened), .count = 1},
    {"sessions_closed_total", "counter", "Sessions that ended.", AT(sum.closed),
     BY("reason", close_reason_names)},
    {"sessions_refused_total", "counter", "Clients that got no session.", AT(sum.refused),
     BY("reason", refusal_names)},
    {"bytes_total", "counter", "Bytes passed on, in from clients and out to them.", AT(sum.bytes),
     BY("direction", directions)},
    {"datagrams_total", "counter", "Datagrams passed on, in from clients and out to them.",
     AT(sum.datagrams), .is_for = is_udp, BY("direction", directions)},
    {"datagrams_dropped_total", "counter", "Datagrams that were lost here.", AT(sum.dropped),
     .is_for = is_udp, BY("reason", drop_reason_names)},
    {"offloaded_sessions", "gauge", "UDP sessions that the kernel carries.", AT(offloaded),
     .is_for = is_udp, .count = 1},
    {"offloaded_datagrams_total", "counter", "Datagrams that the kernel has carried.",
     AT(sum.offloaded), .is_for = is_udp, .count = 1},
    {"tls_handshakes_total", "counter", "TLS handshakes that clients completed.",
     AT(sum.handshakes), .is_for = is_tls, BY("kind", handshake_kinds)},
    {"queue_depth", "gauge", "TCP clients that wait for an upstream.", AT(queue_depth),
     .is_for = forwards_tcp, .count = 1},
    {"queue_waits_total", "counter", "Waits in the queue that have ended.", AT(sum.queue_waits),
     .is_for = forwards_tcp, .count = 1},
    {"queue_wait_seconds_total", "counter", "Time that those waits took.", AT(sum.queue_wait_ms),
     .is_for = forwards_tcp, .count = 1, .in_seconds = true},
};

static void declare(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP arknetd_%s %s\n# TYPE arknetd_%s %s\n", name, help, name, type);
}

static void write_gauge(FILE *out, const char *name, const char *help, long value)
{
    declare(out, name, "gauge", help);
    fprintf(out, "arknetd_%s %ld\n", name, value);
}

static void write_results(FILE *out, const char *name, const char *help, uint64_t succeeded,
                          uint64_t failed)
{
    declare(out, name, "counter", help);
    fprintf(out, "arknetd_%s{result=\"success\"} %" PRIu64 "\n", name, succeeded);
    fprintf(out, "arknetd_%s{result=\"failure\"} %" PRIu64 "\n", name, failed);
}

static void add_sessions(const struct predecessor *predecessor, void *sum)
{
    *(long *)sum += (long)predecessor->sessions;
}

static void write_daemon(FILE *out, const struct daemon_info *info)
{
    const struct quotas *quotas = &server_shared(info->server)->quotas;
    long lingering = 0;

    declare(out, "build_info", "gauge", "The version that is running.");
    fputs("arknetd_build_info{version=\"" PACKAGE_VERSION "\"} 1\n", out);
    write_gauge(out, "start_time_seconds", "When counting began, in Unix time.",
                info->stats.started);
    write_gauge(out, "draining", "1 while a stop waits for sessions.", info->draining);
    write_results(out, "reloads_total", "Reloads that were asked for.",
                  info->stats.reloads_succeeded, info->stats.reloads_failed);
    write_results(out, "upgrades_total", "Upgrades that were asked for.",
                  info->stats.upgrades_succeeded, info->stats.upgrades_failed);
    predecessors_each(info->predecessors, add_sessions, &lingering);
    write_gauge(out, "predecessor_sessions", "Sessions that earlier processes still hold.",
                lingering);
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
    declare(out, "lane_sessions", "gauge", "Sessions on the lane.");
    for (unsigned i = 0; i < server_lane_count(server); i++)
        fprintf(out, "arknetd_lane_sessions{lane=\"%u\"} %u\n", i,
                server_lane_status(server, i).sessions);
    declare(out, "lane_busy_seconds_total", "counter", "Time that the lane was not waiting.");
    for (unsigned i = 0; i < server_lane_count(server); i++)
        fprintf(out, "arknetd_lane_busy_seconds_total{lane=\"%u\"} %.6f\n", i,
                (double)server_lane_status(server, i).busy_ns / 1e9);
}

static void write_family(FILE *out, const struct family *family, const struct row *row)
{
    const counter *values = (const counter *)((const char *)row + family->offset);

    if (family->is_for && !family->is_for(row))
        return;
    for (size_t i = 0; i < family->count; i++) {
        fprintf(out, "arknetd_%s{endpoint=\"%s\"", family->name, row->name);
        if (!family->is_for)
            fprintf(out, ",protocol=\"%s\"", protocol_names[row->protocol]);
        if (family->label)
            fprintf(out, ",%s=\"%s\"", family->label, family->label_values[i]);
        if (family->in_seconds)
            fprintf(out, "} %.3f\n", (double)values[i] / 1e3);
        else
            fprintf(out, "} %" PRIu64 "\n", values[i]);
    }
}

static void write_connect_times(FILE *out, const struct row *row)
{
    uint64_t count = 0;

    if (!forwards_tcp(row))
        return;
    for (size_t i = 0; i <= CONNECT_BOUND_COUNT; i++) {
        count += row->sum.connects[i];
        fprintf(out, "arknetd_connect_seconds_bucket{endpoint=\"%s\",le=\"", row->name);
        if (i < CONNECT_BOUND_COUNT)
            fprintf(out, "%g", (double)connect_bounds_us[i] / 1e6);
        else
            fputs("+Inf", out);
        fprintf(out, "\"} %" PRIu64 "\n", count);
    }
    fprintf(out,
            "arknetd_connect_seconds_sum{endpoint=\"%s\"} %.6f\n"
            "arknetd_connect_seconds_count{endpoint=\"%s\"} %" PRIu64 "\n",
            row->name, (double)row->sum.connect_us / 1e6, row->name, count);
}

struct heading {
    const char *name;
    const char *type;
    const char *help;
};

static const struct heading route_families[] = {
    {"route_sessions", "gauge", "Sessions of the route that are open."},
    {"route_sessions_opened_total", "counter", "Sessions that took the route."},
};

static const struct heading upstream_families[] = {
    {"upstream_up", "gauge", "1 while any address of the upstream is up."},
    {"upstream_disabled", "gauge", "1 while the upstream is disabled."},
    {"upstream_sessions", "gauge", "Sessions that are open or connecting."},
    {"upstream_sessions_opened_total", "counter", "Sessions that reached the upstream."},
    {"upstream_failures_total", "counter", "Failed connects and checks, and ICMP errors."},
};

/* `route` is empty for none. `label` may be NULL, and its `text` may hold any bytes. */
static void write_labelled(FILE *out, const char *family, const struct endpoint *endpoint,
                           const char *route, const char *label, const char *text, int64_t value)
{
    char escaped[PATH_MAX];
    char quoted[2 * sizeof escaped];

    fprintf(out, "arknetd_%s{endpoint=\"%s\"", family,
            text_quote(quoted, sizeof quoted, endpoint->config->name));
    if (*route)
        fprintf(out, ",route=\"%s\"", text_quote(quoted, sizeof quoted, route));
    if (label) {
        text_escape(escaped, sizeof escaped, text);
        fprintf(out, ",%s=\"%s\"", label, text_quote(quoted, sizeof quoted, escaped));
    }
    fprintf(out, "} %" PRId64 "\n", value);
}

static void write_route(FILE *out, size_t family, const struct endpoint *endpoint, size_t route)
{
    const struct route_stats *stats = endpoint->route_stats[route];
    const uint64_t values[ARRAY_LENGTH(route_families)] = {stats->sessions, stats->opened};

    write_labelled(out, route_families[family].name, endpoint, stats->name, NULL, NULL,
                   (int64_t)values[family]);
}

static void write_upstream(FILE *out, size_t family, const struct endpoint *endpoint,
                           const struct upstream *upstream)
{
    const uint64_t values[ARRAY_LENGTH(upstream_families)] = {
        (endpoint_checks(endpoint, upstream) ? upstream->hosts_passed : upstream->hosts_up) > 0,
        upstream->disabled, upstream->sessions, upstream->opened, upstream->failures};

    write_labelled(out, upstream_families[family].name, endpoint, upstream->key.scope, "upstream",
                   upstream->address.text, (int64_t)values[family]);
}

/* Returns whether the endpoint has series for the protocol. */
static bool read_row(struct row *row, const struct endpoint *endpoint, enum protocol protocol)
{
    *row = (struct row){
        .endpoint = endpoint,
        .protocol = protocol,
        .sessions = endpoint->core->stats->sessions[protocol],
        .offloaded = endpoint->core->stats->offload[OFFLOAD_ACTIVE],
        .queue_depth = client_queue_depth(registry_queue(endpoint->upstreams)),
    };
    text_quote(row->name, sizeof row->name, endpoint->config->name);
    return stats_sum(endpoint->core->stats, protocol, &row->sum) ||
           endpoint_serves(endpoint, protocol);
}

/* The format wants the series of a metric together, so each metric is a pass over the endpoints. */
enum {
    PASS_CONNECT_TIMES = ARRAY_LENGTH(families),
    PASS_FIRST_ROUTE,
    PASS_FIRST_UPSTREAM = PASS_FIRST_ROUTE + ARRAY_LENGTH(route_families),
    PASS_EXPIRIES = PASS_FIRST_UPSTREAM + ARRAY_LENGTH(upstream_families),
};

struct scrape {
    struct report report;
    const struct daemon_info *info;
    struct endpoint_cursor cursor;
    size_t pass;
    size_t part; /* of the endpoint: the next protocol, route or upstream */
    struct certificate_cursor certificates;
    struct registry *upstreams; /* a snapshot of the endpoint's, in their passes */
    void *written_paths;        /* a tsearch tree of the endpoint's certificates so far */
};

static void declare_heading(FILE *out, const struct heading *heading)
{
    declare(out, heading->name, heading->type, heading->help);
}

static void declare_pass(FILE *out, size_t pass)
{

    if (pass < PASS_CONNECT_TIMES)
        declare(out, families[pass].name, families[pass].type, families[pass].help);
    else if (pass == PASS_CONNECT_TIMES)
        declare(out, "connect_seconds", "histogram", "Time to connect to an upstream over TCP.");
    else if (pass < PASS_FIRST_UPSTREAM)
        declare_heading(out, &route_families[pass - PASS_FIRST_ROUTE]);
    else if (pass < PASS_EXPIRIES)
        declare_heading(out, &upstream_families[pass - PASS_FIRST_UPSTREAM]);
    else
        declare(out, "certificate_expiry_time_seconds", "gauge", "When it expires, in Unix time.");
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void keep_path(void *path)
{
    (void)path;
}

/* One file may serve twice, and a series must be there only once. */
static enum report_state write_expiry(FILE *out, struct scrape *scrape,
                                      const struct certificate_config *certificate)
{
    const struct endpoint *endpoint = scrape->cursor.endpoint;

    if (tfind(certificate->path, &scrape->written_paths, compare_paths))
        return REPORT_UNFINISHED;
    write_labelled(out, "certificate_expiry_time_seconds", endpoint, "", "certificate",
                   certificate->path, certificate->expires);
    return tsearch(certificate->path, &scrape->written_paths, compare_paths) ? REPORT_UNFINISHED
                                                                             : REPORT_FAILED;
}

static size_t count_parts(const struct scrape *scrape)
{
    const struct endpoint *endpoint = scrape->cursor.endpoint;

    if (!endpoint)
        return 0;
    if (scrape->pass <= PASS_CONNECT_TIMES)
        return PROTOCOL_COUNT;
    if (scrape->pass < PASS_FIRST_UPSTREAM)
        return endpoint->route_stats ? endpoint->config->route_count : 0;
    return scrape->pass < PASS_EXPIRIES ? registry_count(scrape->upstreams) : 0;
}

static enum report_state write_part(FILE *out, struct scrape *scrape, size_t part)
{
    const struct endpoint *endpoint = scrape->cursor.endpoint;
    struct row row;

    if (scrape->pass >= PASS_FIRST_UPSTREAM)
        write_upstream(out, scrape->pass - PASS_FIRST_UPSTREAM, endpoint,
                       registry_get(scrape->upstreams, part).upstream);
    else if (scrape->pass >= PASS_FIRST_ROUTE)
        write_route(out, scrape->pass - PASS_FIRST_ROUTE, endpoint, part);
    else if (!read_row(&row, endpoint, (enum protocol)part))
        return REPORT_UNFINISHED;
    else if (scrape->pass == PASS_CONNECT_TIMES)
        write_connect_times(out, &row);
    else
        write_family(out, &families[scrape->pass], &row);
    return REPORT_UNFINISHED;
}

static enum report_state write_endpoints(struct report *report, FILE *out)
{
    struct scrape *scrape = CONTAINER_OF(report, struct scrape, report);
    const struct endpoint *endpoint = scrape->cursor.endpoint;
    bool lists_upstreams = scrape->pass >= PASS_FIRST_UPSTREAM && scrape->pass < PASS_EXPIRIES;

    if (endpoint && lists_upstreams && !scrape->upstreams &&
        !(scrape->upstreams = registry_snapshot(endpoint->upstreams)))
        return REPORT_FAILED;
    if (scrape->part < count_parts(scrape))
        return write_part(out, scrape, scrape->part++);
    const struct certificate_config *certificate =
        endpoint && scrape->pass == PASS_EXPIRIES
            ? config_next_certificate(endpoint->config, &scrape->certificates)
            : NULL;
    if (certificate)
        return write_expiry(out, scrape, certificate);

    registry_destroy(scrape->upstreams);
    scrape->upstreams = NULL;
    tdestroy(scrape->written_paths, keep_path);
    scrape->written_paths = NULL;
    scrape->part = 0;
    scrape->certificates = (struct certificate_cursor){0};
    if (endpoint_cursor_next(&scrape->cursor))
        return REPORT_UNFINISHED;
    if (scrape->pass == PASS_EXPIRIES)
        return REPORT_FINISHED;
    declare_pass(out, ++scrape->pass);
    return REPORT_UNFINISHED;
}

static enum report_state write_start(struct report *report, FILE *out)
{
    struct scrape *scrape = CONTAINER_OF(report, struct scrape, report);

    write_daemon(out, scrape->info);
    write_lanes(out, scrape->info->server);
    declare_pass(out, 0);
    report->write_item = write_endpoints;
    return endpoint_cursor_open(&scrape->cursor, scrape->info->server) ? REPORT_UNFINISHED
                                                                       : REPORT_FAILED;
}

static void destroy(struct report *report)
{
    struct scrape *scrape = CONTAINER_OF(report, struct scrape, report);

    tdestroy(scrape->written_paths, keep_path);
    registry_destroy(scrape->upstreams);
    endpoint_cursor_close(&scrape->cursor);
    free(scrape);
}

struct report *metrics_report(const struct daemon_info *info)
{
    struct scrape *scrape = malloc(sizeof *scrape);

    if (!scrape)
        return NULL;
    *scrape =
        (struct scrape){.report = {.write_item = write_start, .destroy = destroy}, .info = info};
    return report_open(&scrape->report);
}
