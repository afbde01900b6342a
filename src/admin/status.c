#include "admin/status.h"

#include "admin/endpoint_cursor.h"
#include "config/tls/names.h"
#include "runtime/clock.h"
#include "server/shared.h"
#include "upstream/srv_table.h"

#include <jansson.h>
#include <unistd.h>

/* A failure turns the array into NULL, which json_pack then passes up. */
static void append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) < 0) {
        json_decref(*array);
        *array = NULL;
    }
}

static json_t *by_reason(const char *const *names, const counter *counts, size_t count)
{
    json_t *object = json_object();

    for (size_t i = 0; i < count; i++) {
        if (json_object_set_new(object, names[i], json_integer((json_int_t)counts[i])) < 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static json_t *describe_reason(struct upstream *upstream)
{
    char *text = upstream_reason(upstream);
    json_t *reason = report_string(text);

    free(text);
    return reason;
}

static json_t *describe_srv(const struct srv_table *table)
{
    json_t *names = json_array();

    for (size_t i = 0; table && i < table->count; i++) {
        struct upstream *named = table->by_name[i]->placeholder;
        append(&names, json_pack("{so so}", "name", report_string(named->address.text), "reason",
                                 describe_reason(named)));
    }
    return names;
}

static json_t *describe_upstream(struct member member, bool removed, bool is_checked)
{
    struct upstream *upstream = member.upstream;
    struct host hosts[ANSWER_ADDRESSES_MAX];
    json_t *addresses = json_array();

    for (unsigned i = 0, count = upstream_hosts(upstream, hosts); i < count; i++)
        append(&addresses, json_pack("{ss sb sb}", "address", ip_format(&hosts[i].ip).text, "up",
                                     !hosts[i].down && (hosts[i].has_verdict || !is_checked),
                                     "disabled", hosts[i].disabled));

    char *text = is_checked ? upstream_check_failure(upstream) : NULL;
    json_t *check_failure = report_string(text);
    free(text);

    /* clang-format off */
    return json_pack("{so ss? sb si sb so ss so so sI sI sI so}",
        "address", report_string(upstream->address.text),
        "route", *upstream->key.scope ? upstream->key.scope : NULL,
        "removed", removed,
        "weight", member.weight,
        "backup", member.backup,
        "max_sessions", member.max_sessions ? json_integer(member.max_sessions) : json_null(),
        "state", removed ? "removed" : upstream_state(upstream, is_checked),
        "check_failure", check_failure,
        "reason", describe_reason(upstream),
        "sessions", (json_int_t)upstream->sessions,
        "sessions_total", (json_int_t)upstream->opened,
        "failures", (json_int_t)upstream->failures,
        "addresses", addresses);
    /* clang-format on */
}

/* Takes over `object`, and adds the fields of `offload` to it. */
static json_t *with_offload(json_t *object, const struct endpoint *endpoint,
                            const struct counters *sum)
{
    const struct endpoint_stats *stats = endpoint->core->stats;
    counter states[OFFLOAD_STATE_COUNT] = {0};
    int64_t others = endpoint->config->offload ? stats->sessions[PROTOCOL_UDP] : 0;

    for (size_t i = 0; i < OFFLOAD_STATE_COUNT; i++) {
        states[i] = endpoint->config->offload || i == OFFLOAD_ACTIVE ? stats->offload[i] : 0;
        others -= (int64_t)states[i];
    }
    states[OFFLOAD_NEW] = others > 0 ? (uint64_t)others : 0;
    /* clang-format off */
    json_t *fields = json_pack("{sb sI sI so}",
        "offload", endpoint->config->offload,
        "offloaded", (json_int_t)states[OFFLOAD_ACTIVE],
        "offloaded_datagrams", (json_int_t)sum->offloaded,
        "not_offloaded", by_reason(offload_reason_names, states, OFFLOAD_ACTIVE));
    /* clang-format on */
    if (json_object_update_new(object, fields) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static void append_address(const struct upstream *upstream, void *list)
{
    append(list, report_string(upstream->address.text));
}

static json_t *describe_route(const struct endpoint *endpoint, size_t index)
{
    const struct route_config *route = &endpoint->config->routes[index];
    const struct route_stats *stats = endpoint->route_stats[index];
    json_t *protocols = json_array();
    json_t *upstreams = json_array();

    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        if (protocol == PROTOCOL_TCP ? route->tcp : route->udp)
            append(&protocols, json_string(protocol_names[protocol]));
    group_each(endpoint->groups[index], append_address, &upstreams);
    /* clang-format off */
    return json_pack("{ss so sI sI sI so}",
                     "name", route->name,
                     "protocols", protocols,
                     "sessions", (json_int_t)stats->sessions,
                     "sessions_total", (json_int_t)stats->opened,
                     "queued", (json_int_t)group_waiters(endpoint->groups[index])->count,
                     "upstreams", upstreams);
    /* clang-format on */
}

/* For the certificate that the cursor has just passed. The last of each place is for upstreams. */
static bool is_superseded(const struct endpoint_config *config, struct certificate_cursor cursor)
{
    const struct tls_config *tls = cursor.settings > 0
                                       ? &config->routes[cursor.settings - 1].settings->tls
                                       : &config->settings.tls;
    bool inherits = cursor.settings > 0 && tls->certificates == config->settings.tls.certificates;

    return !inherits && cursor.index <= tls->count && tls_is_superseded(tls, cursor.index - 1);
}

/* A file that serves twice is listed once. */
static json_t *describe_certificates(const struct endpoint_config *config)
{
    json_t *certificates = json_array();
    json_t *listed = json_object();
    struct certificate_cursor cursor = {0};

    for (const struct certificate_config *each;
         (each = config_next_certificate(config, &cursor));) {
        if (is_superseded(config, cursor))
            continue;
        if (!json_object_get(listed, each->path))
            append(&certificates, json_pack("{so sI}", "path", report_string(each->path), "expires",
                                            (json_int_t)each->expires));
        json_object_set_new_nocheck(listed, each->path, json_true());
    }
    json_decref(listed);
    return certificates;
}

static json_t *describe_endpoint(const struct endpoint *endpoint, bool removed)
{
    const struct endpoint_config *config = endpoint->config;
    json_t *listen = json_array();
    json_t *protocols = json_array();
    struct client_queue *queue = registry_queue(endpoint->upstreams);
    struct counters sum = {0};

    for (size_t i = 0; i < config->listen_count; i++)
        append(&listen, report_string(config->listen[i].text));
    for (enum protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
        stats_sum(endpoint->core->stats, protocol, &sum);
        if (endpoint_serves(endpoint, protocol))
            append(&protocols, json_string(protocol_names[protocol]));
    }

    /* clang-format off */
    json_t *object = json_pack("{ss sb so so sb ss? so so s{sI sI sI sI} sI sI sI sI sI sI so so so}",
        "name", config->name,
        "removed", removed,
        "listen", listen,
        "protocols", protocols,
        "echo", config->echo,
        "balance", config->echo ? NULL : config_balance_names[config->settings.balance],
        "certificates", describe_certificates(config),
        "srv", describe_srv(registry_srv_table(endpoint->upstreams)),
        "queue",
            "depth", (json_int_t)client_queue_depth(queue),
            "longest_ms", (json_int_t)client_queue_longest_ms(queue),
            "waits", (json_int_t)sum.queue_waits,
            "wait_ms", (json_int_t)sum.queue_wait_ms,
        "sessions", (json_int_t)stats_sessions(endpoint->core->stats),
        "sessions_total", (json_int_t)sum.opened,
        "bytes_in", (json_int_t)sum.bytes[SIDE_CLIENT],
        "bytes_out", (json_int_t)sum.bytes[SIDE_UPSTREAM],
        "datagrams_in", (json_int_t)sum.datagrams[SIDE_CLIENT],
        "datagrams_out", (json_int_t)sum.datagrams[SIDE_UPSTREAM],
        "closed", by_reason(close_reason_names, sum.closed, CLOSE_REASON_COUNT),
        "refused", by_reason(refusal_names, sum.refused, REFUSAL_COUNT),
        "dropped", by_reason(drop_reason_names, sum.dropped, DROP_REASON_COUNT));
    /* clang-format on */
    return with_offload(object, endpoint, &sum);
}

static json_t *describe_lanes(const struct server *server)
{
    json_t *lanes = json_array();

    for (unsigned i = 0; i < server_lane_count(server); i++) {
        struct lane_status lane = server_lane_status(server, i);
        append(&lanes, json_pack("{si sI sI}", "lane", i, "sessions", (json_int_t)lane.sessions,
                                 "busy_ms", (json_int_t)(lane.busy_ns / 1000000)));
    }
    return lanes;
}

static void describe_predecessor(const struct predecessor *predecessor, void *list)
{
    append(list, json_pack("{si ss sI}", "pid", predecessor->pid, "version", predecessor->version,
                           "sessions", (json_int_t)predecessor->sessions));
}

static json_t *describe_daemon(const struct daemon_info *info)
{
    struct server *server = info->server;
    const struct quotas *quotas = &server_shared(server)->quotas;
    json_t *predecessors = json_array();

    predecessors_each(info->predecessors, describe_predecessor, &predecessors);
    /* clang-format off */
    return json_pack("{ss si ss sI so ss si sI s{sI sI} s{sI sI sb} s{sI sI} so so}",
        "version", PACKAGE_VERSION,
        "pid", getpid(),
        "state", info->draining ? "draining" : "running",
        "uptime_ms", (json_int_t)(clock_now_ms() - info->started_ms),
        "config", report_string(info->path),
        "model", config_model_names[info->io.model],
        "threads", info->io.threads,
        "sessions", (json_int_t)server_session_count(server),
        "descriptors",
            "capacity", (json_int_t)quotas->of[RESOURCE_DESCRIPTORS].capacity,
            "left", (json_int_t)quota_left(quotas, RESOURCE_DESCRIPTORS),
        "reloads",
            "succeeded", (json_int_t)info->stats.reloads_succeeded,
            "failed", (json_int_t)info->stats.reloads_failed,
            "last_failed", (bool)info->last_reload_failed,
        "upgrades",
            "succeeded", (json_int_t)info->stats.upgrades_succeeded,
            "failed", (json_int_t)info->stats.upgrades_failed,
        "predecessors", predecessors,
        "lanes", describe_lanes(server));
    /* clang-format on */
}

struct status {
    struct report report;
    const struct daemon_info *info;
    struct endpoint_cursor cursor;
    bool has_endpoints;
    bool has_upstreams;
    struct registry *upstreams; /* a snapshot of those of the cursor's endpoint, or NULL */
    size_t upstream;            /* the next of them */
    size_t route;               /* the next of its routes */
};

/* Takes over `object`. What comes `after` its members must close it, now or later. */
static enum report_state write_object(FILE *out, bool is_first, json_t *object, const char *after)
{
    fputs(is_first ? "{" : ",{", out);
    int error = json_dumpf(object, out, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_EMBED);
    fputs(after, out);
    json_decref(object);
    return error ? REPORT_FAILED : REPORT_UNFINISHED;
}

static enum report_state write_endpoint(struct report *report, FILE *out);

static enum report_state write_route(struct report *report, FILE *out)
{
    struct status *status = CONTAINER_OF(report, struct status, report);
    const struct endpoint *endpoint = status->cursor.endpoint;
    size_t index = status->route++;

    if (endpoint->route_stats && index < endpoint->config->route_count)
        return write_object(out, index == 0, describe_route(endpoint, index), "}");
    fputs("]}", out);
    report->write_item = write_endpoint;
    return REPORT_UNFINISHED;
}

static enum report_state write_upstream(struct report *report, FILE *out)
{
    struct status *status = CONTAINER_OF(report, struct status, report);
    const struct registry *upstreams = status->upstreams;
    size_t index = status->upstream++;

    if (index < registry_count_with_removed(upstreams)) {
        struct member member = registry_get(upstreams, index);
        bool removed = index >= registry_count(upstreams);
        bool is_first = !status->has_upstreams;

        if (removed && member.upstream->sessions == 0)
            return REPORT_UNFINISHED;
        status->has_upstreams = true;
        return write_object(
            out, is_first,
            describe_upstream(member, removed,
                              endpoint_checks(status->cursor.endpoint, member.upstream)),
            "}");
    }
    status->has_upstreams = false;
    fputs("],\"routes\":[", out);
    status->route = 0;
    report->write_item = write_route;
    return REPORT_UNFINISHED;
}

static enum report_state write_endpoint(struct report *report, FILE *out)
{
    struct status *status = CONTAINER_OF(report, struct status, report);
    struct endpoint_cursor *cursor = &status->cursor;
    bool is_first = !status->has_endpoints;

    if (!endpoint_cursor_next(cursor)) {
        fputs("]}", out);
        return REPORT_FINISHED;
    }
    if (!cursor->endpoint ||
        (cursor->removed && stats_sessions(cursor->endpoint->core->stats) == 0))
        return REPORT_UNFINISHED;
    registry_destroy(status->upstreams);
    status->upstreams = registry_snapshot(cursor->endpoint->upstreams);
    if (!status->upstreams)
        return REPORT_FAILED;
    status->has_endpoints = true;
    status->upstream = 0;
    report->write_item = write_upstream;
    return write_object(out, is_first, describe_endpoint(cursor->endpoint, cursor->removed),
                        ",\"upstreams\":[");
}

static enum report_state write_daemon(struct report *report, FILE *out)
{
    struct status *status = CONTAINER_OF(report, struct status, report);

    if (!endpoint_cursor_open(&status->cursor, status->info->server))
        return REPORT_FAILED;
    report->write_item = write_endpoint;
    return write_object(out, true, describe_daemon(status->info), ",\"endpoints\":[");
}

static void destroy(struct report *report)
{
    struct status *status = CONTAINER_OF(report, struct status, report);

    registry_destroy(status->upstreams);
    endpoint_cursor_close(&status->cursor);
    free(status);
}

struct report *status_report(const struct daemon_info *info)
{
    struct status *status = malloc(sizeof *status);

    if (!status)
        return NULL;
    *status =
        (struct status){.report = {.write_item = write_daemon, .destroy = destroy}, .info = info};
    return report_open(&status->report);
}
