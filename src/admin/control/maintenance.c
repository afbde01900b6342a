#include "admin/control/maintenance.h"

#include "admin/control/filter.h"
#include "admin/control/reply.h"
#include "admin/report.h"
#include "server/endpoint_table.h"
#include "session/foreach.h"
#include "session/udp/exchange.h"
#include "upgrade/old_process.h"

#include <inttypes.h>
#include <string.h>

/* Appends to `changed` what it has found. An upstream as written comes before a name's address. */
static void set_disabled_in(const struct endpoint *endpoint, const struct filter *filter,
                            bool disabled, json_t *changed)
{
    for (size_t i = 0; i < registry_count_with_removed(endpoint->upstreams); i++) {
        struct upstream *upstream = registry_get(endpoint->upstreams, i).upstream;
        bool is_whole = strcmp(upstream->address.text, filter->upstream) == 0;

        if (upstream->removed && upstream->sessions == 0)
            continue;
        if (is_whole)
            upstream_set_disabled(upstream, disabled);
        else if (filter->address.sa.sa_family == AF_UNSPEC ||
                 !upstream_set_host_disabled(upstream, &filter->address, disabled))
            continue;
        json_array_append_new(
            changed, json_pack("{ss so so sb sI}", "endpoint", endpoint->config->name, "upstream",
                               report_string(upstream->address.text), "address",
                               report_string(is_whole ? NULL : filter->upstream), "disabled",
                               disabled, "sessions", (json_int_t)upstream->sessions));
    }
}

static char *describe_changes(const json_t *changed, bool disabled)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return NULL;
    for (size_t i = 0; i < json_array_size(changed); i++) {
        const json_t *change = json_array_get(changed, i);
        const char *address = json_string_value(json_object_get(change, "address"));

        fprintf(out, "endpoint \"%s\": upstream %s%s%s is %s; sessions open: %lld\n",
                json_string_value(json_object_get(change, "endpoint")),
                json_string_value(json_object_get(change, "upstream")), address ? " at " : "",
                address ? address : "", disabled ? "disabled" : "enabled",
                json_integer_value(json_object_get(change, "sessions")));
    }
    return fclose(out) == 0 ? text : NULL;
}

static void set_disabled(struct control_client *client, const json_t *request, bool disabled)
{
    const struct endpoint_table *table = server_current_endpoints(client->control->info->server);
    const char *name = json_string_value(json_object_get(request, "endpoint"));
    struct filter filter;

    if ((!name && !json_is_true(json_object_get(request, "all"))) ||
        !json_is_string(json_object_get(request, "upstream")))
        return control_say(client, false,
                           "the request must name an \"endpoint\" and an \"upstream\"");
    if (!filter_read(&filter, client, request))
        return;

    json_t *changed = json_array();
    for (size_t i = 0; changed && i < table->count; i++)
        if (!name || table->endpoints[i]->core->stats == filter.endpoint)
            set_disabled_in(table->endpoints[i], &filter, disabled, changed);
    if (json_array_size(changed) == 0 && name)
        control_say(client, false,
                    "endpoint \"%s\" has no upstream \"%.200s\"; arknetctl status lists them", name,
                    filter.upstream);
    else if (json_array_size(changed) == 0)
        control_say(client, false,
                    "no endpoint has an upstream \"%.200s\"; arknetctl status lists them",
                    filter.upstream);
    else if (wants_json(request))
        reply_with_json(client, json_pack("{sO}", "upstreams", changed));
    else {
        char *text = describe_changes(changed, disabled);
        control_reply(client, text, text);
    }
    json_decref(changed);
    filter_clear(&filter);
}

void maintenance_disable(struct control_client *client, const json_t *request)
{
    set_disabled(client, request, true);
}

void maintenance_enable(struct control_client *client, const json_t *request)
{
    set_disabled(client, request, false);
}

/* A visit to the sessions that match a filter. */
struct sweep {
    struct foreach_session iterator;
    struct control_client *client;
    struct filter filter;
    bool as_json;
    unsigned ended;
    unsigned left;
};

static void kill_if_matching(struct foreach_session *iterator, struct session *session)
{
    struct sweep *sweep = CONTAINER_OF(iterator, struct sweep, iterator);

    if (filter_matches(&sweep->filter, session) && !session->frozen) {
        sweep->ended++;
        session_close(session, CLOSE_KILLED);
    }
}

static void reply_to_kill(struct foreach_session *iterator)
{
    struct sweep *sweep = CONTAINER_OF(iterator, struct sweep, iterator);
    uint64_t id = sweep->filter.id;

    if (id > 0 && sweep->ended == 0)
        control_say(sweep->client, false,
                    "there is no session %" PRIu64 "; arknetctl sessions lists them", id);
    else if (sweep->as_json)
        reply_with_json(sweep->client, json_pack("{sI}", "killed", (json_int_t)sweep->ended));
    else if (id > 0)
        control_say(sweep->client, true, "killed session %" PRIu64, id);
    else
        control_say(sweep->client, true, "killed %u session%s", sweep->ended,
                    sweep->ended == 1 ? "" : "s");
    filter_clear(&sweep->filter);
    free(sweep);
}

/* The next datagram of a flow starts a session elsewhere. An exchange is about to end anyway. */
static void move_if_matching(struct foreach_session *iterator, struct session *session)
{
    struct sweep *sweep = CONTAINER_OF(iterator, struct sweep, iterator);

    if (!filter_matches(&sweep->filter, session))
        return;
    if (session->kind->protocol == PROTOCOL_TCP || session->kind == &exchange_kind ||
        session->frozen) {
        sweep->left++;
        return;
    }
    sweep->ended++;
    session_close(session, CLOSE_UPSTREAM_DOWN);
}

/* During an upgrade the sessions may be in the other process, so the count is unknown. */
static void reply_to_drain(struct foreach_session *iterator)
{
    struct sweep *sweep = CONTAINER_OF(iterator, struct sweep, iterator);
    const struct control *control = sweep->client->control;
    bool is_known = !old_process_busy_reason(control->old_process);

    reply_with_json(
        sweep->client,
        json_pack("{sI so sI}", "moved", (json_int_t)sweep->ended, "left",
                  is_known ? json_integer(sweep->left) : json_null(), "predecessor_sessions",
                  (json_int_t)predecessors_count_sessions(control->info->predecessors)));
    filter_clear(&sweep->filter);
    free(sweep);
}

static void start_sweep(struct control_client *client, const json_t *request,
                        struct foreach_session iterator)
{
    struct server *server = client->control->info->server;
    struct sweep *sweep = malloc(sizeof *sweep);

    if (!sweep)
        return control_reply(client, false, NULL);
    *sweep = (struct sweep){iterator, client, .as_json = wants_json(request)};
    sweep->iterator.last_id = server_shared(server)->last_session_id;
    if (filter_read(&sweep->filter, client, request))
        foreach_session_start(&sweep->iterator, server);
    else
        free(sweep);
}

void maintenance_kill(struct control_client *client, const json_t *request)
{
    if (!json_object_get(request, "id") && !json_object_get(request, "endpoint") &&
        !json_object_get(request, "upstream") && !json_object_get(request, "client"))
        return control_say(client, false, "\"id\" must be a session's number, or give a filter");
    start_sweep(client, request,
                (struct foreach_session){.visit = kill_if_matching, .finish = reply_to_kill});
}

void maintenance_drain(struct control_client *client, const json_t *request)
{
    if (!json_object_get(request, "upstream"))
        return control_say(client, false, "the request must name an \"upstream\"");
    start_sweep(client, request,
                (struct foreach_session){.visit = move_if_matching, .finish = reply_to_drain});
}
