#include "admin/control/commands.h"

#include "admin/control/blocks.h"
#include "admin/control/maintenance.h"
#include "admin/control/sessions.h"
#include "admin/control/sources.h"
#include "admin/metrics.h"
#include "admin/status.h"

#include <jansson.h>
#include <string.h>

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

static const struct command {
    const char *name;
    void (*run)(struct control_client *client, const json_t *request);
    bool changes_state; /* which an upgrade may have packed already */
    bool waits;         /* for other threads, and its client cannot be dropped meanwhile */
} commands[] = {
    {"status", .run = run_status},
    {"metrics", .run = run_metrics},
    {"sessions", sessions_list, .waits = true},
    {"reload", run_reload, .waits = true},
    {"upgrade", run_upgrade, .waits = true},
    {"kill", maintenance_kill, .changes_state = true, .waits = true},
    {"drain", maintenance_drain, .waits = true},
    {"disable", maintenance_disable, .changes_state = true},
    {"enable", maintenance_enable, .changes_state = true},
    {"block", blocks_add, .changes_state = true, .waits = true},
    {"unblock", blocks_remove, .changes_state = true},
    {"blocks", .run = blocks_list},
    {"sources", sources_measure, .waits = true},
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
