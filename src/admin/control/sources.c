#include "admin/control/sources.h"

#include "admin/control/reply.h"
#include "session/foreach.h"

#include <stdlib.h>

enum {
    INTERVAL_MS = 1000,
    SOURCES_LISTED = 50,
};

struct measurement {
    struct control_client *client;
    struct server *server;
    struct census *census;
    struct foreach_session iterator;
    struct timer interval;
    uint64_t started_ms;
    uint64_t took_ms;
};

static struct measurement *measurement_of(struct foreach_session *iterator)
{
    return CONTAINER_OF(iterator, struct measurement, iterator);
}

static json_int_t per_second(const struct measurement *measurement, uint64_t amount)
{
    return (json_int_t)((amount * 1000 + measurement->took_ms / 2) / measurement->took_ms);
}

static json_t *describe(const struct measurement *measurement, const struct census_source *source)
{
    const struct blocklist *blocklist = &server_shared(measurement->server)->blocklist;

    /* clang-format off */
    return json_pack("{ss sb sI sI sI sI sI}",
        "source", prefix_format(&source->source).text,
        "blocked", blocklist_find(blocklist, &source->source) != NULL,
        "sessions", (json_int_t)source->sessions,
        "new_per_s", per_second(measurement, source->opened),
        "refused_per_s", per_second(measurement, source->refused),
        "bytes_in_per_s", per_second(measurement, source->bytes[SIDE_CLIENT]),
        "bytes_out_per_s", per_second(measurement, source->bytes[SIDE_UPSTREAM]));
    /* clang-format on */
}

static void reply(struct foreach_session *iterator)
{
    struct measurement *measurement = measurement_of(iterator);
    struct census_source busiest[SOURCES_LISTED];
    size_t count = census_busiest(measurement->census, busiest, SOURCES_LISTED);
    json_t *sources = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(sources, describe(measurement, &busiest[i]));
    reply_with_json(measurement->client, json_array_size(sources) == count
                                             ? json_pack("{sO}", "sources", sources)
                                             : NULL);
    json_decref(sources);
    server_shared(measurement->server)->censuses.count--;
    free(measurement->census);
    free(measurement);
}

static void note_at_end(struct foreach_session *iterator, struct session *session)
{
    census_note_at_end(measurement_of(iterator)->census, session_sample(session));
}

static void end_interval(struct timer *timer)
{
    struct measurement *measurement = CONTAINER_OF(timer, struct measurement, interval);
    struct server *server = measurement->server;

    census_stop_listening(measurement->census, &server_shared(server)->censuses);
    measurement->took_ms = lane_now_ms(server_lane(server)) - measurement->started_ms;
    measurement->iterator = (struct foreach_session){
        .visit = note_at_end, .finish = reply, .last_id = server_shared(server)->last_session_id};
    foreach_session_start(&measurement->iterator, server);
}

static void begin_interval(struct foreach_session *iterator)
{
    struct measurement *measurement = measurement_of(iterator);
    struct server *server = measurement->server;

    census_listen(measurement->census, &server_shared(server)->censuses);
    timer_start(server_lane(server), &measurement->interval, INTERVAL_MS, end_interval);
}

static void note_at_start(struct foreach_session *iterator, struct session *session)
{
    census_note_at_start(measurement_of(iterator)->census, session_sample(session));
}

void sources_measure(struct control_client *client, const json_t *request)
{
    struct server *server = client->control->info->server;
    struct server_shared *shared = server_shared(server);
    uint64_t last_id = shared->last_session_id;

    (void)request;
    if (shared->censuses.count == CENSUSES_MAX)
        return control_refuse_busy(client, "too many arknetctl top commands are running");

    struct measurement *measurement = malloc(sizeof *measurement);
    struct census *census = census_create(server_session_count(server), last_id, INTERVAL_MS);
    if (!measurement || !census) {
        free(measurement);
        free(census);
        return control_reply(client, false, NULL);
    }
    *measurement = (struct measurement){
        .client = client,
        .server = server,
        .census = census,
        .iterator = {.visit = note_at_start, .finish = begin_interval, .last_id = last_id},
        .started_ms = lane_now_ms(server_lane(server)),
    };
    shared->censuses.count++;
    foreach_session_start(&measurement->iterator, server);
}
