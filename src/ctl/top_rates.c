#include "ctl/top_rates.h"

#include "base/macros.h"
#include "ctl/print.h"
#include "ctl/request.h"

#include <stdlib.h>
#include <string.h>

enum {
    IDENTITY_BYTES = 1024
};

/* Two states of one endpoint or upstream. `before` is NULL for a new one. */
struct change {
    const json_t *before;
    const json_t *after;
    json_int_t took_ms;
};

struct ranked_row {
    json_t *row;
    double busyness;
    size_t position;
};

/* A number, or the sum of an object's numbers. */
static json_int_t amount(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    json_int_t sum = json_integer_value(value);

    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        sum += json_integer_value(json_object_iter_value(at));
    return sum;
}

static json_int_t rate(struct change change, const char *key)
{
    json_int_t growth = amount(change.after, key) - amount(change.before, key);

    return growth > 0 ? (growth * 1000 + change.took_ms / 2) / change.took_ms : 0;
}

/* Its text at `key`, and its route, since two routes may each have an upstream of one address. */
static const char *identity(char out[IDENTITY_BYTES], const json_t *element, const char *key)
{
    const char *name = json_string_value(json_object_get(element, key));
    const char *route = json_string_value(json_object_get(element, "route"));

    snprintf(out, IDENTITY_BYTES, "%s\n%s", name ? name : "", route ? route : "");
    return out;
}

/* An object that holds each element of `array` under its identity. */
static json_t *index_by(const json_t *array, const char *key)
{
    json_t *index = json_object();
    char text[IDENTITY_BYTES];

    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *element = json_array_get(array, i);
        json_object_set_nocheck(index, identity(text, element, key), element);
    }
    return index;
}

static struct change change_of(const json_t *index, const json_t *after, const char *key,
                               json_int_t took_ms)
{
    char text[IDENTITY_BYTES];

    return (struct change){json_object_get(index, identity(text, after, key)), after, took_ms};
}

static bool add_upstreams(json_t *rows, struct change endpoint)
{
    const json_t *upstreams = json_object_get(endpoint.after, "upstreams");
    json_t *index = index_by(json_object_get(endpoint.before, "upstreams"), "address");
    int error = 0;

    for (size_t i = 0; !error && i < json_array_size(upstreams); i++) {
        const json_t *upstream = json_array_get(upstreams, i);
        struct change change = change_of(index, upstream, "address", endpoint.took_ms);

        /* clang-format off */
        error = json_array_append_new(rows, json_pack("{sO sO? sO sO sI sI}",
            "endpoint", json_object_get(endpoint.after, "name"),
            "route", json_object_get(upstream, "route"),
            "address", json_object_get(upstream, "address"),
            "state", json_object_get(upstream, "state"),
            "sessions", amount(upstream, "sessions"),
            "new_per_s", rate(change, "sessions_total")));
        /* clang-format on */
    }
    json_decref(index);
    return !error;
}

static json_t *describe_endpoint(struct change change)
{
    /* clang-format off */
    return json_pack("{sO sI sI sI sI sI}",
        "name", json_object_get(change.after, "name"),
        "sessions", amount(change.after, "sessions"),
        "new_per_s", rate(change, "sessions_total"),
        "refused_per_s", rate(change, "refused"),
        "bytes_in_per_s", rate(change, "bytes_in"),
        "bytes_out_per_s", rate(change, "bytes_out"));
    /* clang-format on */
}

static int compare_ranks(const void *left, const void *right)
{
    const struct ranked_row *a = left;
    const struct ranked_row *b = right;
    int order = (a->busyness < b->busyness) - (a->busyness > b->busyness);

    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static double load(const json_t *row, const char *const keys[2])
{
    return (double)(amount(row, keys[0]) + amount(row, keys[1]));
}

/* As the daemon orders the sources, except that what is down comes first. */
static bool sort_rows(json_t *rows)
{
    static const char *const loads[][2] = {
        {"sessions"}, {"new_per_s", "refused_per_s"}, {"bytes_in_per_s", "bytes_out_per_s"}};
    const size_t load_count = ARRAY_LENGTH(loads);
    double totals[ARRAY_LENGTH(loads)] = {0};
    size_t count = json_array_size(rows);
    struct ranked_row *ranked = calloc(count + 1, sizeof *ranked);

    if (!ranked)
        return false;
    for (size_t i = 0; i < count; i++)
        for (size_t kind = 0; kind < load_count; kind++)
            totals[kind] += load(json_array_get(rows, i), loads[kind]);
    for (size_t i = 0; i < count; i++) {
        json_t *row = json_incref(json_array_get(rows, i));
        const char *state = json_string_value(json_object_get(row, "state"));
        bool is_down = state && strcmp(state, "down") == 0;

        ranked[i] = (struct ranked_row){row, is_down ? (double)load_count : 0, i};
        for (size_t kind = 0; kind < load_count; kind++)
            ranked[i].busyness += totals[kind] > 0 ? load(row, loads[kind]) / totals[kind] : 0;
    }
    qsort(ranked, count, sizeof *ranked, compare_ranks);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(rows, i, ranked[i].row);
    free(ranked);
    return true;
}

/* Returns NULL for replies that lack something, and when out of memory. */
static json_t *compose(const json_t *before, const json_t *after, const json_t *sources)
{
    json_int_t took_ms = amount(after, "uptime_ms") - amount(before, "uptime_ms");
    const json_t *listed = json_object_get(after, "endpoints");
    json_t *index = index_by(json_object_get(before, "endpoints"), "name");
    json_t *endpoints = json_array();
    json_t *upstreams = json_array();
    json_t *picture = NULL;
    bool whole = json_is_array(listed) && json_is_array(sources);

    for (size_t i = 0; whole && i < json_array_size(listed); i++) {
        struct change change = change_of(index, json_array_get(listed, i), "name", took_ms);

        whole = json_array_append_new(endpoints, describe_endpoint(change)) == 0 &&
                add_upstreams(upstreams, change);
    }
    if (whole && sort_rows(endpoints) && sort_rows(upstreams))
        picture = json_pack("{sI sI sO sO sO}", "pid", amount(after, "pid"), "sessions",
                            amount(after, "sessions"), "endpoints", endpoints, "upstreams",
                            upstreams, "sources", sources);
    json_decref(index);
    json_decref(endpoints);
    json_decref(upstreams);
    return picture;
}

/* In a container, a daemon that has restarted may have the same process id. */
static bool is_same_process(const json_t *before, const json_t *after)
{
    return amount(before, "pid") == amount(after, "pid") &&
           amount(before, "uptime_ms") < amount(after, "uptime_ms");
}

int top_measure(const struct options *options, json_t **latest, json_t **picture)
{
    struct options patient = *options;
    int status = *latest ? 0 : request_json(options, "status", latest);

    patient.timeout_s += options->timeout_s > 0; /* for the second that the daemon watches */
    for (*picture = NULL; status == 0 && !*picture;) {
        json_t *before = *latest;
        json_t *sources = NULL;

        *latest = NULL;
        status = request_json(&patient, "sources", &sources);
        if (status == 0)
            status = request_json(options, "status", latest);
        if (status == 0 && amount(*latest, "pid") == 0)
            status = print_malformed("the status has no process id");
        if (status == 0 && is_same_process(before, *latest) &&
            !(*picture = compose(before, *latest, json_object_get(sources, "sources"))))
            status = print_malformed("a list or a name is missing");
        json_decref(before);
        json_decref(sources);
    }
    return status;
}
