/* The views of a status reply. view.h declares them. */
#include "base/address.h"
#include "ctl/print.h"
#include "ctl/table.h"
#include "ctl/view.h"

#include <string.h>

static bool write_results(FILE *out, const json_t *results)
{
    json_int_t succeeded, failed;
    int last_failed = false;

    if (json_unpack((json_t *)results, "{sI sI s?b}", "succeeded", &succeeded, "failed", &failed,
                    "last_failed", &last_failed) < 0)
        return false;
    fprintf(out, "%lld succeeded, %lld failed%s", succeeded, failed,
            last_failed ? "; the last one failed" : "");
    return true;
}

static bool write_descriptors(FILE *out, const json_t *descriptors)
{
    json_int_t left, capacity;

    if (json_unpack((json_t *)descriptors, "{sI sI}", "left", &left, "capacity", &capacity) < 0)
        return false;
    fprintf(out, "%lld of %lld left", left, capacity);
    return true;
}

static bool write_endpoint_name(FILE *out, const json_t *endpoint)
{
    bool usable = cell_text(out, json_object_get(endpoint, "name"));

    if (json_is_true(json_object_get(endpoint, "removed")))
        fputs(" (removed)", out);
    return usable;
}

static bool write_owner(FILE *out, const json_t *upstream)
{
    const json_t *route = json_object_get(upstream, "route");
    bool usable = cell_text(out, json_object_get(upstream, "endpoint"));

    return usable && (!json_is_string(route) || (fputs(" (route ", out) >= 0 &&
                                                 cell_text(out, route) && fputc(')', out) >= 0));
}

static bool write_mode(FILE *out, const json_t *endpoint)
{
    if (!json_is_true(json_object_get(endpoint, "echo")))
        return cell_text(out, json_object_get(endpoint, "balance"));
    fputs("echo", out);
    return true;
}

static bool write_role(FILE *out, const json_t *backup)
{
    fputs(json_is_true(backup) ? "backup" : "primary", out);
    return json_is_boolean(backup);
}

static bool write_address(FILE *out, const json_t *address)
{
    bool usable = cell_text(out, json_object_get(address, "address"));

    if (json_is_true(json_object_get(address, "disabled")))
        fputs(" (disabled)", out);
    else if (json_is_false(json_object_get(address, "up")))
        fputs(" (down)", out);
    return usable;
}

static bool write_resolved(FILE *out, const json_t *upstream)
{
    const json_t *addresses = json_object_get(upstream, "addresses");
    const json_t *first = json_object_get(json_array_get(addresses, 0), "address");

    /* What is not a name has itself as its only address. */
    if (json_equal(first, json_object_get(upstream, "address")))
        return cell_text(out, json_null());
    return cell_join(out, addresses, write_address);
}

static const struct table_field daemon_fields[] = {
    {"Version", "version", cell_text, TABLE_LEFT},
    {"PID", "pid", cell_count, TABLE_LEFT},
    {"State", "state", cell_text, TABLE_LEFT},
    {"Uptime", "uptime_ms", cell_duration, TABLE_LEFT},
    {"Configuration", "config", cell_text, TABLE_LEFT},
    {"Reloads", "reloads", write_results, TABLE_LEFT},
    {"Upgrades", "upgrades", write_results, TABLE_LEFT},
    {"Model", "model", cell_text, TABLE_LEFT},
    {"Threads", "threads", cell_count, TABLE_LEFT},
    {"Sessions", "sessions", cell_count, TABLE_LEFT},
    {"Descriptors", "descriptors", write_descriptors, TABLE_LEFT},
    {0},
};

static const struct table_field predecessor_fields[] = {
    {"PREDECESSOR", "pid", cell_count, TABLE_RIGHT},
    {"VERSION", "version", cell_text, TABLE_LEFT},
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {0},
};

static const struct table_field lane_fields[] = {
    {"LANE", "lane", cell_count, TABLE_RIGHT},
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"BUSY", "busy_ms", cell_duration, TABLE_RIGHT},
    {0},
};

static const struct table_field listen_fields[] = {
    {"ENDPOINT", NULL, write_endpoint_name, TABLE_LEFT},
    {"PROTOCOL", "protocols", cell_texts, TABLE_LEFT},
    {"LISTEN", "listen", cell_texts, TABLE_LEFT},
    {"MODE", NULL, write_mode, TABLE_LEFT},
    {0},
};

static const struct table_field route_fields[] = {
    {"ENDPOINT", "endpoint", cell_text, TABLE_LEFT},
    {"ROUTE", "name", cell_text, TABLE_LEFT},
    {"PROTOCOL", "protocols", cell_texts, TABLE_LEFT},
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"TOTAL", "sessions_total", cell_count, TABLE_RIGHT},
    {"FORWARD", "upstreams", cell_texts, TABLE_LEFT},
    {0},
};

static const struct table_field upstream_fields[] = {
    {"ENDPOINT", NULL, write_owner, TABLE_LEFT},
    {"UPSTREAM", "address", cell_text, TABLE_LEFT},
    {"STATE", "state", cell_text, TABLE_LEFT},
    {"ROLE", "backup", write_role, TABLE_LEFT},
    {"WEIGHT", "weight", cell_count, TABLE_RIGHT},
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"TOTAL", "sessions_total", cell_count, TABLE_RIGHT},
    {"FAILURES", "failures", cell_count, TABLE_RIGHT},
    {"RESOLVED", NULL, write_resolved, TABLE_LEFT},
    {0},
};

static const struct table_field failed_check_fields[] = {
    {"ENDPOINT", NULL, write_owner, TABLE_LEFT},
    {"UPSTREAM", "address", cell_text, TABLE_LEFT},
    {"LAST CHECK", "check_failure", cell_text, TABLE_LEFT},
    {0},
};

static const struct table_field queue_fields[] = {
    {"ENDPOINT", "endpoint", cell_text, TABLE_LEFT},
    {"QUEUED", "depth", cell_count, TABLE_RIGHT},
    {"LONGEST", "longest_ms", cell_duration, TABLE_RIGHT},
    {"WAITS", "waits", cell_count, TABLE_RIGHT},
    {"WAITED", "wait_ms", cell_duration, TABLE_RIGHT},
    {0},
};

static const struct table_field offload_fields[] = {
    {"ENDPOINT", "name", cell_text, TABLE_LEFT},
    {"OFFLOADED", "offloaded", cell_count, TABLE_RIGHT},
    {"OFFLOADED-DATAGRAMS", "offloaded_datagrams", cell_count, TABLE_RIGHT},
    {0},
};

static const struct table_field traffic_fields[] = {
    {"ENDPOINT", "name", cell_text, TABLE_LEFT},
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"TOTAL", "sessions_total", cell_count, TABLE_RIGHT},
    {"IN", "bytes_in", cell_bytes, TABLE_RIGHT},
    {"OUT", "bytes_out", cell_bytes, TABLE_RIGHT},
    {"DATAGRAMS-IN", "datagrams_in", cell_count, TABLE_RIGHT},
    {"DATAGRAMS-OUT", "datagrams_out", cell_count, TABLE_RIGHT},
    {0},
};

static const struct table_field reason_fields[] = {
    {"ENDPOINT", "name", cell_text, TABLE_LEFT},
    {"EVENT", "event", cell_text, TABLE_LEFT},
    {"REASON", "reason", cell_text, TABLE_LEFT},
    {"COUNT", "count", cell_count, TABLE_RIGHT},
    {0},
};

static int print_section(FILE *out, const struct table_field *fields, const json_t *rows)
{
    fputc('\n', out);
    return table_print_table(out, fields, rows);
}

static int add_row(json_t *rows, const json_t *endpoint, json_t *fields)
{
    json_t *row = json_pack("{sO}", "endpoint", json_object_get(endpoint, "name"));

    if (json_array_append_new(rows, row) < 0 || json_object_update_missing(row, fields) < 0)
        return print_out_of_memory();
    return 0;
}

/* With a `key`, only the upstreams that have a text under it. */
static int add_upstreams_with(json_t *rows, const json_t *endpoint, const char *key)
{
    const json_t *upstreams = json_object_get(endpoint, "upstreams");
    int status = 0;

    for (size_t i = 0; status == 0 && i < json_array_size(upstreams); i++) {
        json_t *upstream = json_array_get(upstreams, i);
        if (!json_is_object(upstream))
            return print_malformed("an upstream is not an object");
        if (!key || json_is_string(json_object_get(upstream, key)))
            status = add_row(rows, endpoint, upstream);
    }
    return status;
}

static int add_upstreams(json_t *rows, const json_t *endpoint)
{
    return add_upstreams_with(rows, endpoint, NULL);
}

static int add_failed_checks(json_t *rows, const json_t *endpoint)
{
    return add_upstreams_with(rows, endpoint, "check_failure");
}

static int add_routes(json_t *rows, const json_t *endpoint)
{
    const json_t *routes = json_object_get(endpoint, "routes");
    int status = 0;

    for (size_t i = 0; status == 0 && i < json_array_size(routes); i++)
        status = json_is_object(json_array_get(routes, i))
                     ? add_row(rows, endpoint, json_array_get(routes, i))
                     : print_malformed("a route is not an object");
    return status;
}

static int add_queue(json_t *rows, const json_t *endpoint)
{
    json_t *queue = json_object_get(endpoint, "queue");
    bool was_used = json_integer_value(json_object_get(queue, "depth")) > 0 ||
                    json_integer_value(json_object_get(queue, "waits")) > 0;

    return was_used ? add_row(rows, endpoint, queue) : 0;
}

static int add_offload(json_t *rows, const json_t *endpoint)
{
    bool is_on = json_is_true(json_object_get(endpoint, "offload"));

    return is_on ? add_row(rows, endpoint, (json_t *)endpoint) : 0;
}

/* Appends a row for each reason for which the endpoint has counted this event. */
static int add_event(json_t *rows, const json_t *endpoint, const char *event)
{
    json_t *counts = json_object_get(endpoint, event);

    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        json_t *count = json_object_iter_value(at);

        if (json_is_integer(count) && json_integer_value(count) == 0)
            continue;
        json_t *row = json_pack("{sO ss ss sO}", "name", json_object_get(endpoint, "name"), "event",
                                event, "reason", json_object_iter_key(at), "count", count);
        if (json_array_append_new(rows, row) < 0)
            return print_out_of_memory();
    }
    return 0;
}

static int add_reasons(json_t *rows, const json_t *endpoint)
{
    static const char *const events[] = {"closed", "refused", "dropped", "not_offloaded"};
    int status = 0;

    for (size_t i = 0; status == 0 && i < ARRAY_LENGTH(events); i++)
        status = add_event(rows, endpoint, events[i]);
    return status;
}

/* A section of the rows that `add` makes of each endpoint, unless there are none. */
static int print_details(FILE *out, const struct table_field *fields, const json_t *endpoints,
                         int (*add)(json_t *rows, const json_t *endpoint))
{
    json_t *rows = json_array();
    int status = 0;

    for (size_t i = 0; status == 0 && i < json_array_size(endpoints); i++)
        status = add(rows, json_array_get(endpoints, i));
    if (status == 0 && json_array_size(rows) > 0)
        status = print_section(out, fields, rows);
    json_decref(rows);
    return status;
}

int view_status(FILE *out, const json_t *reply)
{
    const json_t *endpoints = json_object_get(reply, "endpoints");
    const json_t *predecessors = json_object_get(reply, "predecessors");
    int status = table_print_record(out, daemon_fields, reply);

    if (status == 0 && (!json_is_array(predecessors) || json_array_size(predecessors) > 0))
        status = print_section(out, predecessor_fields, predecessors);
    if (status == 0)
        status = print_section(out, lane_fields, json_object_get(reply, "lanes"));
    if (status == 0)
        status = print_section(out, listen_fields, endpoints);
    if (status == 0)
        status = print_details(out, route_fields, endpoints, add_routes);
    if (status == 0)
        status = print_details(out, upstream_fields, endpoints, add_upstreams);
    if (status == 0)
        status = print_details(out, failed_check_fields, endpoints, add_failed_checks);
    if (status == 0)
        status = print_details(out, queue_fields, endpoints, add_queue);
    if (status == 0)
        status = print_section(out, traffic_fields, endpoints);
    if (status == 0)
        status = print_details(out, offload_fields, endpoints, add_offload);
    return status ? status : print_details(out, reason_fields, endpoints, add_reasons);
}

int view_endpoint_names(FILE *out, const json_t *reply)
{
    return table_print_values(out, &traffic_fields[0], json_object_get(reply, "endpoints"));
}

const json_t *view_find_endpoint(const json_t *reply, const char *name)
{
    const json_t *endpoints = json_object_get(reply, "endpoints");

    for (size_t i = 0; i < json_array_size(endpoints); i++) {
        const json_t *endpoint = json_array_get(endpoints, i);
        const char *found = json_string_value(json_object_get(endpoint, "name"));

        if (found && strcmp(found, name) == 0)
            return endpoint;
    }
    return NULL;
}

/* Each upstream as it is written, and then the addresses of those that are names. */
static int print_upstreams_of(FILE *out, const json_t *endpoint)
{
    const json_t *upstreams = json_object_get(endpoint, "upstreams");
    int status = table_print_values(out, &upstream_fields[1], upstreams);

    for (size_t i = 0; status == 0 && i < json_array_size(upstreams); i++) {
        const json_t *upstream = json_array_get(upstreams, i);
        const char *text = json_string_value(json_object_get(upstream, "address"));
        struct address address;
        const char *why;

        if (!text || address_parse(text, &address, &why) < 0)
            continue;
        if (address.kind == ADDRESS_NAME)
            status = table_print_values(out, &upstream_fields[1],
                                        json_object_get(upstream, "addresses"));
        address_clear(&address);
    }
    return status;
}

int view_upstream_addresses(FILE *out, const json_t *reply)
{
    const json_t *endpoints = json_object_get(reply, "endpoints");
    int status = endpoints ? 0 : print_upstreams_of(out, reply);

    for (size_t i = 0; status == 0 && i < json_array_size(endpoints); i++)
        status = print_upstreams_of(out, json_array_get(endpoints, i));
    return status;
}
