#include "admin/commands.h"

#include "admin/metrics.h"
#include "admin/sessions.h"
#include "admin/status.h"
#include "server/endpoint_table.h"
#include "session/foreach.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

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

static void run_status(struct control_client *client, const json_t *request)
{
    (void)request;
    control_send_report(client, status_report(client->control->info));
}

static void run_metrics(struct control_client *client, const json_t *request)
{
    (void)request;
    control_send_report(client, metrics_report(client->control->info));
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

struct kill_request {
    struct foreach_session iterator;
    struct control_client *client;
    uint64_t id;
    bool found;
};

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

    if (endpoint && !json_is_string(endpoint)) {
        control_say(client, false, "\"endpoint\" must be a name");
        return;
    }
    const struct endpoint *only =
        endpoint ? find_endpoint(client, json_string_value(endpoint)) : NULL;
    if (only || !endpoint)
        sessions_list(client, only);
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
    bool waits;         /* for other threads, and its client cannot be dropped meanwhile */
} commands[] = {
    {"status", .run = run_status},
    {"metrics", .run = run_metrics},
    {"sessions", run_sessions, .waits = true},
    {"reload", run_reload, .waits = true},
    {"upgrade", run_upgrade, .waits = true},
    {"kill", run_kill, .changes_state = true, .waits = true},
    {"disable", run_disable, .changes_state = true},
    {"enable", run_enable, .changes_state = true},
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
    else if (command && command->waits && !control_may_wait(client->control))
        control_refuse_busy(client, "too many commands are in progress");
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
