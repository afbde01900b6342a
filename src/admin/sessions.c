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
    struct rendering rendering;
    struct walk walk;
    struct account *only; /* counted, or NULL */
    size_t count;
    struct record records[];
};

struct hunt {
    struct walk walk;
    struct caller *caller;
    uint64_t id;
    bool found;
};

static void note_session(struct walk *walk, struct session *session)
{
    struct listing *listing = CONTAINER_OF(walk, struct listing, walk);
    uint64_t now_ms = lane_now_ms(session_lane(session));

    if (listing->only && session->ticket.endpoint->account != listing->only)
        return;
    listing->records[listing->count++] = (struct record){
        .id = session->id,
        .endpoint = endpoint_hold(session->ticket.endpoint),
        .protocol = session->kind->protocol,
        .lane = session->shard->index,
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
static char *render(struct rendering *rendering)
{
    struct listing *listing = CONTAINER_OF(rendering, struct listing, rendering);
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

static void clear(struct rendering *rendering)
{
    struct listing *listing = CONTAINER_OF(rendering, struct listing, rendering);

    for (size_t i = 0; i < listing->count; i++)
        endpoint_release(listing->records[i].endpoint);
    account_release(listing->only);
}

static void listed(struct walk *walk)
{
    command_render(&CONTAINER_OF(walk, struct listing, walk)->rendering);
}

void sessions_list(struct caller *caller, const char *endpoint_name)
{
    struct server *server = caller->control->daemon->vitals.server;
    struct endpoint *only = endpoint_name ? command_find_endpoint(caller, endpoint_name) : NULL;

    if (endpoint_name && !only)
        return;
    /* Counted after the last id is read, so there is room for every session up to that id. */
    uint64_t last_id = server->last_session_id;
    size_t capacity = server_session_count(server);
    struct listing *listing = malloc(sizeof *listing + capacity * sizeof(struct record));
    if (!listing) {
        caller_reply(caller, false, NULL);
        return;
    }
    *listing = (struct listing){
        .rendering = {.caller = caller, .render = render, .clear = clear},
        .walk = {.visit = note_session, .finish = listed, .last_id = last_id},
        .only = only ? account_hold(only->account) : NULL,
    };
    walk_start(&listing->walk, server);
}

static void kill_if_hunted(struct walk *walk, struct session *session)
{
    struct hunt *hunt = CONTAINER_OF(walk, struct hunt, walk);

    if (session->id == hunt->id && !session->frozen) {
        hunt->found = true;
        session_close(session, CLOSE_KILLED);
    }
}

static void hunted(struct walk *walk)
{
    struct hunt *hunt = CONTAINER_OF(walk, struct hunt, walk);

    if (hunt->found)
        caller_say(hunt->caller, true, "killed session %" PRIu64, hunt->id);
    else
        caller_say(hunt->caller, false,
                   "there is no session %" PRIu64 "; arknetctl sessions lists them", hunt->id);
    free(hunt);
}

void sessions_kill(struct caller *caller, uint64_t id)
{
    struct server *server = caller->control->daemon->vitals.server;
    struct hunt *hunt = malloc(sizeof *hunt);

    if (!hunt) {
        caller_reply(caller, false, NULL);
        return;
    }
    *hunt = (struct hunt){
        .walk = {.visit = kill_if_hunted, .finish = hunted, .last_id = server->last_session_id},
        .caller = caller,
        .id = id,
    };
    walk_start(&hunt->walk, server);
}
