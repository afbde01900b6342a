#include "admin/sessions.h"

#include "admin/commands.h"
#include "daemon/internal.h"
#include "session/foreach.h"

#include <inttypes.h>
#include <jansson.h>

/* A session as it was when its lane was visited. */
struct record {
    uint64_t id;
    struct endpoint *endpoint; /* counted */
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

    if (listing->only && session->admission.endpoint->stats != listing->only)
        return;
    listing->records[listing->count++] = (struct record){
        .id = session->id,
        .endpoint = endpoint_hold(session->admission.endpoint),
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
                  record->endpoint->config->name, "protocol", protocol_names[record->protocol],
                  "state", record->state, "client", ip_format(&record->client).text, "upstream",
                  record->upstream.sa.sa_family == AF_UNSPEC ? NULL : upstream.text, "lane",
                  record->lane, "age_ms", (json_int_t)record->age_ms, "idle_ms",
                  (json_int_t)record->idle_ms, "bytes_in", (json_int_t)record->bytes[SIDE_CLIENT],
                  "bytes_out", (json_int_t)record->bytes[SIDE_UPSTREAM]);
    int error = json_dumpf(object, out, JSON_COMPACT | JSON_ENSURE_ASCII);

    json_decref(object);
    return !error;
}

/* Record by record: as one tree, a long list would take many times the memory. */
static char *render(struct render_job *render_job)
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
        endpoint_release(listing->records[i].endpoint);
    stats_release(listing->only);
}

static void listed(struct foreach_session *iterator)
{
    command_render(&CONTAINER_OF(iterator, struct listing, iterator)->render_job);
}

void sessions_list(struct control_client *client, const char *endpoint_name)
{
    struct server *server = client->control->daemon->info.server;
    struct endpoint *only = endpoint_name ? command_find_endpoint(client, endpoint_name) : NULL;

    if (endpoint_name && !only)
        return;
    /* Counted after the last id is read, so there is room for every session up to that id. */
    uint64_t last_id = server->last_session_id;
    size_t capacity = server_session_count(server);
    struct listing *listing = malloc(sizeof *listing + capacity * sizeof(struct record));
    if (!listing) {
        control_reply(client, false, NULL);
        return;
    }
    *listing = (struct listing){
        .render_job = {.client = client, .render = render, .clear = clear},
        .iterator = {.visit = note_session, .finish = listed, .last_id = last_id},
        .only = only ? stats_hold(only->stats) : NULL,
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

void sessions_kill(struct control_client *client, uint64_t id)
{
    struct server *server = client->control->daemon->info.server;
    struct kill_request *request = malloc(sizeof *request);

    if (!request) {
        control_reply(client, false, NULL);
        return;
    }
    *request = (struct kill_request){
        .iterator = {.visit = kill_if_matching,
                     .finish = reply_to_kill,
                     .last_id = server->last_session_id},
        .client = client,
        .id = id,
    };
    foreach_session_start(&request->iterator, server);
}
