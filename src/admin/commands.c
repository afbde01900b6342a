#include "admin/commands.h"

#include "admin/metrics.h"
#include "admin/sessions.h"
#include "admin/status.h"
#include "daemon/internal.h"
#include "server/internal.h"
#include "server/roster.h"

#include <jansson.h>
#include <string.h>

static void render(struct job *job)
{
    struct rendering *rendering = CONTAINER_OF(job, struct rendering, job);

    rendering->body = rendering->render(rendering);
}

static void discard(struct rendering *rendering)
{
    if (rendering->clear)
        rendering->clear(rendering);
    free(rendering);
}

static void rendered(struct job *job)
{
    struct rendering *rendering = CONTAINER_OF(job, struct rendering, job);

    caller_reply(rendering->caller, true, rendering->body);
    discard(rendering);
}

void command_render(struct rendering *rendering)
{
    struct daemon *daemon = rendering->caller->control->daemon;

    rendering->job = (struct job){.work = render, .done = rendered, .urgent = true};
    if (executor_submit(daemon->executor, daemon->lane, &rendering->job) < 0) {
        caller_say(rendering->caller, false, "no worker is free; try again");
        discard(rendering);
    }
}

struct endpoint *command_find_endpoint(struct caller *caller, const char *name)
{
    struct endpoint *endpoint = roster_find(caller->control->daemon->vitals.server->roster, name);

    if (!endpoint)
        caller_say(caller, false, "there is no endpoint \"%.200s\"; arknetctl status lists them",
                   name);
    return endpoint;
}

static void report(struct caller *caller, char *(*render_report)(struct rendering *))
{
    struct rendering *rendering = malloc(sizeof *rendering);

    if (!rendering) {
        caller_reply(caller, false, NULL);
        return;
    }
    *rendering = (struct rendering){.caller = caller, .render = render_report};
    command_render(rendering);
}

static char *render_status(struct rendering *rendering)
{
    return status_render(&rendering->caller->control->daemon->vitals);
}

static char *render_metrics(struct rendering *rendering)
{
    return metrics_render(&rendering->caller->control->daemon->vitals);
}

static void run_status(struct caller *caller, const json_t *request)
{
    (void)request;
    report(caller, render_status);
}

static void run_metrics(struct caller *caller, const json_t *request)
{
    (void)request;
    report(caller, render_metrics);
}

static void run_reload(struct caller *caller, const json_t *request)
{
    (void)request;
    reload_request(caller->control->daemon, caller);
}

static void run_upgrade(struct caller *caller, const json_t *request)
{
    (void)request;
    upgrade_request(caller->control->daemon, caller);
}

static void run_sessions(struct caller *caller, const json_t *request)
{
    const json_t *endpoint = json_object_get(request, "endpoint");

    if (endpoint && !json_is_string(endpoint))
        caller_say(caller, false, "\"endpoint\" must be a name");
    else
        sessions_list(caller, json_string_value(endpoint));
}

static void run_kill(struct caller *caller, const json_t *request)
{
    json_int_t id = json_integer_value(json_object_get(request, "id"));

    if (id <= 0)
        caller_say(caller, false, "\"id\" must be a session's number");
    else
        sessions_kill(caller, (uint64_t)id);
}

static void set_disabled(struct caller *caller, const json_t *request, bool disabled)
{
    const char *name = json_string_value(json_object_get(request, "endpoint"));
    const char *address = json_string_value(json_object_get(request, "upstream"));
    if (!name || !address) {
        caller_say(caller, false, "the request must name an \"endpoint\" and an \"upstream\"");
        return;
    }
    const struct endpoint *endpoint = command_find_endpoint(caller, name);
    if (!endpoint)
        return;

    struct upstream *upstream = balancer_find(endpoint->balancer, address);
    if (!upstream) {
        caller_say(caller, false,
                   "endpoint \"%s\" has no upstream \"%.200s\"; arknetctl status lists them", name,
                   address);
        return;
    }
    upstream_set_disabled(upstream, disabled);
    caller_say(caller, true, "endpoint \"%s\": upstream %s is %s; sessions open: %u", name, address,
               disabled ? "disabled" : "enabled", upstream->sessions);
}

static void run_disable(struct caller *caller, const json_t *request)
{
    set_disabled(caller, request, true);
}

static void run_enable(struct caller *caller, const json_t *request)
{
    set_disabled(caller, request, false);
}

static const struct command {
    const char *name;
    void (*run)(struct caller *caller, const json_t *request);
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

void command_run(struct caller *caller, const char *request, size_t size)
{
    json_error_t error;
    json_t *parsed = json_loadb(request, size, JSON_REJECT_DUPLICATES, &error);
    const char *name = json_string_value(json_object_get(parsed, "command"));
    const struct command *command = find(name);
    const char *obstacle = upgrade_obstacle(&caller->control->daemon->upgrade);

    log_line(LOG_LEVEL_DEBUG, "control: %.*s", (int)size, request);
    if (command && command->changes_state && obstacle)
        caller_say(caller, false, "%s", obstacle);
    else if (command)
        command->run(caller, parsed);
    else if (!parsed)
        caller_say(caller, false, "the request is not JSON: %s; use arknetctl", error.text);
    else if (!name)
        caller_say(caller, false, "the request names no \"command\"; use arknetctl");
    else
        caller_say(caller, false, "unknown command \"%.100s\"; the daemon is version %s", name,
                   PACKAGE_VERSION);
    json_decref(parsed);
}
