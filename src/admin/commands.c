#include "admin/commands.h"

#include "admin/metrics.h"
#include "admin/status.h"
#include "server/endpoint_table.h"
#include "session/foreach.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

/* A reply that is too large to put together on a lane. It starts an allocation of its own. */
struct render_job {
    struct job job;
    struct control_client *client;
    char *(*render)(struct render_job *render_job); /* on the executor; NULL when out of memory */
    void (*clear)(struct render_job *render_job);   /* optional: frees what else it holds */
    char *body;
};

static void render(struct job *job)
{
    struct render_job *render_job = CONTAINER_OF(job, struct render_job, job);

    render_job->body = render_job->render(render_job);
}

static void discard(struct render_job *render_job)
{
    if (render_job->clear)
        render_job->clear(render_job);
    free(render_job);
}

static void rendered(struct job *job)
{
    struct render_job *render_job = CONTAINER_OF(job, struct render_job, job);

    control_reply(render_job->client, true, render_job->body);
    discard(render_job);
}

/* Replies with what `render` returns, and frees the allocation. */
static void reply_from_executor(struct render_job *render_job)
{
    struct control *control = render_job->client->control;

    render_job->job = (struct job){.work = render, .done = rendered, .urgent = true};
    if (executor_submit(control->executor, control->lane, &render_job->job) < 0) {
        control_say(render_job->client, false, "no worker is free; try again");
        discard(render_job);
    }
}

/* Returns NULL after replying that there is none. */
static struct endpoint *find_endpoint(struct control_client *client, const char *name)
{
    struct endpoint *endpoint =
        endpoint_table_find(server_current_endpoints(client->control->info->server), name);

    if (!endpoint)
        control_say(client, false, "there is no endpoint \"%.200s\"; arknetctl status lists them",
                    name);
    return endpoint;
}

static void report(struct control_client *client, char *(*render_report)(struct render_job *))
{
    struct render_job *render_job = malloc(sizeof *render_job);

    if (!render_job) {
        control_reply(client, false, NULL);
        return;
    }
    *render_job = (struct render_job){.client = client, .render = render_report};
    reply_from_executor(render_job);
}

static char *render_status(struct render_job *render_job)
{
    return status_render(render_job->client->control->info);
}

static char *render_metrics(struct render_job *render_job)
{
    return metrics_render(render_job->client->control->info);
}

static void run_status(struct control_client *client, const json_t *request)
{
    (void)request;
    report(client, render_status);
}

static void run_metrics(struct control_client *client, const json_t *request)
{
    (void)request;
    report(client, render_metrics);
}

static void run_reload(struct control_client *client, const json_t *request)
{
    (void)request;
    client->control->reload(client->control, client);
}

static void run_upgrade(struct control_client *client, const json_t *request)
{
    (void)request;
    client->control->upgrade(client->control, client);
}

/* A session as it was when its lane was visited. */
struct record {
    uint64_t id;
    struct endpoint_core *endpoint; /* counted */
    enum protocol protocol;
    unsigned lane;
    const char *state;
    union ip client;
    union ip upstream;
    uint64_t age_ms;
    uint64_t idle_ms;
    uint64_t bytes[2];
};

struct listing {
    struct render_job render_job;
    struct foreach_session iterator;
    struct endpoint_stats *only; /* counted, or NULL */
    size_t count;
    struct record records[];
};

struct kill_request {
    struct foreach_session iterator;
    struct control_client *client;
    uint64_t id;
    bool found;
};

static void note_session(struct foreach_session *iterator, struct session *session)
{
    struct listing *listing = CONTAINER_OF(iterator, struct listing, iterator);
    uint64_t now_ms = lane_now_ms(session_lane(session));

    if (listing->only && session->admission.core->stats != listing->only)
        return;
    listing->records[listing->count++] = (struct record){
        .id = session->id,
        .endpoint = endpoint_core_hold(session->admission.core),
        .protocol = session->kind->protocol,
        .lane = session->lane_state->index,
        .state = session->kind->state(session),
        .client = session->client,
        .upstream = session->upstream,
        .age_ms = now_ms - session->started_ms,
        .idle_ms = now_ms - session->active_ms,
        .bytes = {session->bytes[SIDE_CLIENT], session->bytes[SIDE_UPSTREAM]},
    };
}

static int compare_ids(const void *left, const void *right)
{
    const struct record *a = left;
    const struct record *b = right;

    return (a->id > b->id) - (a->id < b->id);
}

static bool write_record(FILE *out, const struct record *record)
{
    struct ip_text upstream = ip_format(&record->upstream);
    json_t *object =
        json_pack("{sI ss ss ss ss ss? si sI sI sI sI}", "id", (json_int_t)record->id, "endpoint",
                  record->endpoint->name, "protocol", protocol_names[record->protocol], "state",
                  record->state, "client", ip_format(&record->client).text, "upstream",
                  record->upstream.sa.sa_family == AF_UNSPEC ? NULL : upstream.text, "lane",
                  record->lane, "age_ms", (json_int_t)record->age_ms, "idle_ms",
                  (json_int_t)record->idle_ms, "bytes_in", (json_int_t)record->bytes[SIDE_CLIENT],
                  "bytes_out", (json_int_t)record->bytes[SIDE_UPSTREAM]);
    int error = json_dumpf(object, out, JSON_COMPACT | JSON_ENSURE_ASCII);

    json_decref(object);
    return !error;
}

/* Record by record: as one tree, a long list would take many times the memory. */
static char *render_sessions(struct render_job *render_job)
{
    struct listing *listing = CONTAINER_OF(render_job, struct listing, render_job);
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    bool whole = true;

    if (!out)
        return NULL;
    qsort(listing->records, listing->count, sizeof(struct record), compare_ids);
    fputs("{\"sessions\":[", out);
    for (size_t i = 0; i < listing->count && whole; i++) {
        fputs(i > 0 ? "," : "", out);
        whole = write_record(out, &listing->records[i]);
    }
    fputs("]}\n", out);
    whole &= !ferror(out);
    if (fclose(out) == 0 && whole)
        return text;
    free(text);
    return NULL;
}

static void clear(struct render_job *render_job)
{
    struct listing *listing = CONTAINER_OF(render_job, struct listing, render_job);

    for (size_t i = 0; i < listing->count; i++)
        endpoint_core_release(listing->records[i].endpoint);
    stats_release(listing->only);
}

static void listed(struct foreach_session *iterator)
{
    reply_from_executor(&CONTAINER_OF(iterator, struct listing, iterator)->render_job);
}

/* With a NULL name, those of every endpoint. */
static void list_sessions(struct control_client *client, const char *endpoint_name)
{
    struct server *server = client->control->info->server;
    struct endpoint *only = endpoint_name ? find_endpoint(client, endpoint_name) : NULL;

    if (endpoint_name && !only)
        return;
    /* Counted after the last id is read, so there is room for every session up to that id. */
    uint64_t last_id = server_shared(server)->last_session_id;
    size_t capacity = server_session_count(server);
    struct listing *listing = malloc(sizeof *listing + capacity * sizeof(struct record));
    if (!listing) {
        control_reply(client, false, NULL);
        return;
    }
    *listing = (struct listing){
        .render_job = {.client = client, .render = render_sessions, .clear = clear},
        .iterator = {.visit = note_session, .finish = listed, .last_id = last_id},
        .only = only ? stats_hold(only->core->stats) : NULL,
    };
    foreach_session_start(&listing->iterator, server);
}

static void kill_if_matching(struct foreach_session *iterator, struct session *session)
{
    struct kill_request *request = CONTAINER_OF(iterator, struct kill_request, iterator);

    if (session->id == request->id && !session->frozen) {
        request->found = true;
        session_close(session, CLOSE_KILLED);
    }
}

static void reply_to_kill(struct foreach_session *iterator)
{
    struct kill_request *request = CONTAINER_OF(iterator, struct kill_request, iterator);

    if (request->found)
        control_say(request->client, true, "killed session %" PRIu64, request->id);
    else
        control_say(request->client, false,
                    "there is no session %" PRIu64 "; arknetctl sessions lists them", request->id);
    free(request);
}

static void kill_session(struct control_client *client, uint64_t id)
{
    struct server *server = client->control->info->server;
    struct kill_request *request = malloc(sizeof *request);

    if (!request) {
        control_reply(client, false, NULL);
        return;
    }
    *request = (struct kill_request){
        .iterator = {.visit = kill_if_matching,
                     .finish = reply_to_kill,
                     .last_id = server_shared(server)->last_session_id},
        .client = client,
        .id = id,
    };
    foreach_session_start(&request->iterator, server);
}

static void run_sessions(struct control_client *client, const json_t *request)
{
    const json_t *endpoint = json_object_get(request, "endpoint");

    if (endpoint && !json_is_string(endpoint))
        control_say(client, false, "\"endpoint\" must be a name");
    else
        list_sessions(client, json_string_value(endpoint));
}

static void run_kill(struct control_client *client, const json_t *request)
{
    json_int_t id = json_integer_value(json_object_get(request, "id"));

    if (id <= 0)
        control_say(client, false, "\"id\" must be a session's number");
    else
        kill_session(client, (uint64_t)id);
}

static void set_disabled(struct control_client *client, const json_t *request, bool disabled)
{
    const char *name = json_string_value(json_object_get(request, "endpoint"));
    const char *address = json_string_value(json_object_get(request, "upstream"));
    if (!name || !address) {
        control_say(client, false, "the request must name an \"endpoint\" and an \"upstream\"");
        return;
    }
    const struct endpoint *endpoint = find_endpoint(client, name);
    if (!endpoint)
        return;

    struct upstream *upstream = registry_find(endpoint->upstreams, address);
    if (!upstream) {
        control_say(client, false,
                    "endpoint \"%s\" has no upstream \"%.200s\"; arknetctl status lists them", name,
                    address);
        return;
    }
    upstream_set_disabled(upstream, disabled);
    control_say(client, true, "endpoint \"%s\": upstream %s is %s; sessions open: %u", name,
                address, disabled ? "disabled" : "enabled", upstream->sessions);
}

static void run_disable(struct control_client *client, const json_t *request)
{
    set_disabled(client, request, true);
}

static void run_enable(struct control_client *client, const json_t *request)
{
    set_disabled(client, request, false);
}

static const struct command {
    const char *name;
    void (*run)(struct control_client *client, const json_t *request);
    bool changes_state; /* which an upgrade may have packed already */
} commands[] = {
    {"status", run_status, false},     {"metrics", run_metrics, false},
    {"sessions", run_sessions, false}, {"reload", run_reload, false},
    {"upgrade", run_upgrade, false},   {"kill", run_kill, true},
    {"disable", run_disable, true},    {"enable", run_enable, true},
};

static const struct command *find(const char *name)
{
    for (size_t i = 0; name && i < ARRAY_LENGTH(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

void command_run(struct control_client *client, const char *request, size_t size)
{
    json_error_t error;
    json_t *parsed = json_loadb(request, size, JSON_REJECT_DUPLICATES, &error);
    const char *name = json_string_value(json_object_get(parsed, "command"));
    const struct command *command = find(name);
    const char *busy_reason = old_process_busy_reason(client->control->old_process);

    log_line(LOG_LEVEL_DEBUG, "control: %.*s", (int)size, request);
    if (command && command->changes_state && busy_reason)
        control_say(client, false, "%s", busy_reason);
    else if (command)
        command->run(client, parsed);
    else if (!parsed)
        control_say(client, false, "the request is not JSON: %s; use arknetctl", error.text);
    else if (!name)
        control_say(client, false, "the request names no \"command\"; use arknetctl");
    else
        control_say(client, false, "unknown command \"%.100s\"; the daemon is version %s", name,
                    PACKAGE_VERSION);
    json_decref(parsed);
}
