#include "admin/control/sessions.h"

#include "admin/control/filter.h"
#include "session/foreach.h"

#include <jansson.h>
#include <string.h>
#include <sys/mman.h>

/* A session as it was when its lane was visited. */
struct record {
    uint64_t id;
    struct endpoint_core *endpoint; /* counted */
    struct route_stats *route;      /* counted, or NULL */
    enum protocol protocol;
    unsigned lane;
    const char *state;
    union ip client;
    union ip upstream;
    char *path;        /* of a unix upstream; owned, or NULL */
    char *server_name; /* owned, or NULL */
    uint64_t age_ms;
    uint64_t idle_ms;
    uint64_t bytes[2];
};

/* A mapping of its own, because malloc would not give all of it back to the system. */
struct listing {
    struct report report;
    struct control_client *client;
    struct foreach_session iterator;
    struct filter filter;
    size_t size; /* of the mapping */
    size_t written;
    size_t count;
    struct record records[]; /* a heap by id, which spreads the sorting over many turns */
};

static void push_record(struct listing *listing, struct record record)
{
    struct record *heap = listing->records;
    size_t hole = listing->count++;

    for (; hole > 0 && heap[(hole - 1) / 2].id > record.id; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = record;
}

static void clear_record(struct record *record)
{
    endpoint_core_release(record->endpoint);
    route_stats_release(record->route);
    free(record->path);
    free(record->server_name);
}

static void drop_first_record(struct listing *listing)
{
    struct record *heap = listing->records;
    size_t last = --listing->count;
    size_t hole = 0;

    clear_record(&heap[0]);
    for (size_t child = 1; child < last; hole = child, child = 2 * child + 1) {
        child += heap[child + 1].id < heap[child].id;
        if (heap[child].id >= heap[last].id)
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = heap[last];
}

static char *copy_text(const char *text)
{
    return text ? strdup(text) : NULL;
}

static void note_session(struct foreach_session *iterator, struct session *session)
{
    struct listing *listing = CONTAINER_OF(iterator, struct listing, iterator);
    uint64_t now_ms = lane_now_ms(session_lane(session));

    if (!filter_matches(&listing->filter, session))
        return;
    struct record record = {
        .id = session->id,
        .endpoint = endpoint_core_hold(session->admission.core),
        .route = route_stats_hold(session->route),
        .protocol = session->kind->protocol,
        .lane = session->lane_state->index,
        .state = session->kind->state(session),
        .client = session->client,
        .upstream = session->upstream,
        .path = copy_text(session_upstream_path(session)),
        .server_name = copy_text(session_server_name(session)),
        .age_ms = now_ms - session->started_ms,
        .idle_ms = now_ms - session->active_ms,
        .bytes = {session->bytes[SIDE_CLIENT], session->bytes[SIDE_UPSTREAM]},
    };
    push_record(listing, record);
}

static bool write_record(FILE *out, const struct record *record)
{
    struct ip_text upstream = ip_format(&record->upstream);
    const char *address = record->upstream.sa.sa_family == AF_UNSPEC ? NULL : upstream.text;
    /* clang-format off */
    json_t *object = json_pack("{sI ss ss? ss ss ss ss? so so si sI sI sI sI}",
        "id", (json_int_t)record->id,
        "endpoint", record->endpoint->name,
        "route", record->route ? record->route->name : NULL,
                               "protocol", protocol_names[record->protocol],
        "state", record->state,
        "client", ip_format(&record->client).text,
        "upstream", address,
        "upstream_path", report_string(record->path),
        "server_name", report_string(record->server_name),
        "lane", record->lane,
        "age_ms", (json_int_t)record->age_ms,
        "idle_ms", (json_int_t)record->idle_ms,
        "bytes_in", (json_int_t)record->bytes[SIDE_CLIENT],
        "bytes_out", (json_int_t)record->bytes[SIDE_UPSTREAM]);
    /* clang-format on */
    int error = json_dumpf(object, out, JSON_COMPACT | JSON_ENSURE_ASCII);

    json_decref(object);
    return !error;
}

static enum report_state write_session(struct report *report, FILE *out)
{
    struct listing *listing = CONTAINER_OF(report, struct listing, report);

    if (listing->written == 0)
        fputs("{\"sessions\":[", out);
    if (listing->count == 0) {
        fputs("]}\n", out);
        return REPORT_FINISHED;
    }
    if (listing->written++ > 0)
        fputc(',', out);
    bool whole = write_record(out, &listing->records[0]);
    drop_first_record(listing);
    return whole ? REPORT_UNFINISHED : REPORT_FAILED;
}

static void destroy(struct report *report)
{
    struct listing *listing = CONTAINER_OF(report, struct listing, report);

    for (size_t i = 0; i < listing->count; i++)
        clear_record(&listing->records[i]);
    filter_clear(&listing->filter);
    munmap(listing, listing->size);
}

static void listed(struct foreach_session *iterator)
{
    struct listing *listing = CONTAINER_OF(iterator, struct listing, iterator);
    struct control_client *client = listing->client;

    control_send_report(client, report_open(&listing->report));
}

void sessions_list(struct control_client *client, const json_t *request)
{
    struct server *server = client->control->info->server;
    /* Counted after the last id is read, so there is room for every session up to that id. */
    uint64_t last_id = server_shared(server)->last_session_id;
    size_t size = sizeof(struct listing) + server_session_count(server) * sizeof(struct record);

    if (!control_reserve_listing(client, size))
        return;
    struct listing *listing =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (listing == MAP_FAILED) {
        control_reply(client, false, NULL);
        return;
    }
    *listing = (struct listing){
        .report = {.write_item = write_session, .destroy = destroy},
        .client = client,
        .iterator = {.visit = note_session, .finish = listed, .last_id = last_id},

        .size = size,
    };
    if (filter_read(&listing->filter, client, request))
        foreach_session_start(&listing->iterator, server);
    else
        munmap(listing, size);
}
