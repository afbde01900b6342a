#include "admin/commands.h"

#include "admin/metrics.h"
#include "admin/sessions.h"
#include "admin/status.h"
#include "daemon/internal.h"
#include "server/endpoint_table.h"
#include "server/internal.h"

#include <jansson.h>
#include <string.h>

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

void command_render(struct render_job *render_job)
{
    struct daemon *daemon = render_job->client->control->daemon;

    render_job->job = (struct job){.work = render, .done = rendered, .urgent = true};
    if (executor_submit(daemon->executor, daemon->lane, &render_job->job) < 0) {
        control_say(render_job->client, false, "no worker is free; try again");
        discard(render_job);
    }
}

struct endpoint *command_find_endpoint(struct control_client *client, const char *name)
{
    struct endpoint *endpoint =
        endpoint_table_find(client->control->daemon->info.server->endpoints, name);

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
    command_render(render_job);
}

static char *render_status(struct render_job *render_job)
{
    return status_render(&render_job->client->control->daemon->info);
}

static char *render_metrics(struct render_job *render_job)
{
    return metrics_render(&render_job->client->control->daemon->info);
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
    reload_request(client->control->daemon, client);
}

static void run_upgrade(struct control_client *client, const json_t *request)
{
    (void)request;
    upgrade_request(client->control->daemon, client);
}

static void run_sessions(struct control_client *client, const json_t *request)
{
    const json_t *endpoint = json_object_get(request, "endpoint");

    if (endpoint && !json_is_string(endpoint))
        control_say(client, false, "\"endpoint\" must be a name");
    else
        sessions_list(client, json_string_value(endpoint));
}

static void run_kill(struct control_client *client, const json_t *request)
{
    json_int_t id = json_integer_value(json_object_get(request, "id"));

    if (id <= 0)
        control_say(client, false, "\"id\" must be a session's number");
    else
        sessions_kill(client, (uint64_t)id);
}

static void set_disabled(struct control_client *client, const json_t *request, bool disabled)
{
    const char *name = json_string_value(json_object_get(request, "endpoint"));
    const char *address = json_string_value(json_object_get(request, "upstream"));
    if (!name || !address) {
        control_say(client, false, "the request must name an \"endpoint\" and an \"upstream\"");
        return;
    }
    const struct endpoint *endpoint = command_find_endpoint(client, name);
    if (!endpoint)
        return;

    struct upstream *upstream = balancer_find(endpoint->balancer, address);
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
    const char *busy_reason = upgrade_busy_reason(&client->control->daemon->upgrade);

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
