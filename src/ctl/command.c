#include "ctl/command.h"

#include "base/duration.h"
#include "ctl/drain.h"
#include "ctl/top.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    QUICK_S = 10,
    SLOW_S = 60,
    UPGRADE_S = 660, /* longer than the daemon waits for a successor */
};

long long command_parse_number(const char *word)
{
    errno = 0;
    long long number = strtoll(word, NULL, 10);

    return errno || word[strspn(word, "0123456789")] ? 0 : number;
}

static json_t *parse_id(const char *word)
{
    long long id = command_parse_number(word);

    return id ? json_integer(id) : NULL;
}

static json_t *parse_duration(const char *word)
{
    return duration_parse(word, &(double){0}) ? json_string(word) : NULL;
}

static const struct parameter endpoint = {
    .name = "ENDPOINT",
    .key = "endpoint",
    .parse = json_string,
    .expected = "a name in UTF-8",
    .choices_command = "status",
    .show_choices = view_endpoint_names,
};

static const struct parameter upstream = {
    .name = "UPSTREAM",
    .key = "upstream",
    .parse = json_string,
    .expected = "an address from 'arknetctl status'",
    .choices_command = "status",
    .narrow = view_find_endpoint,
    .show_choices = view_upstream_addresses,
};

static const struct parameter session_id = {
    .name = "ID",
    .key = "id",
    .parse = parse_id,
    .expected = "a number from 'arknetctl sessions'",
    .choices_command = "sessions",
    .show_choices = view_session_ids,
};

static const struct parameter client = {
    .name = "SOURCE",
    .key = "client",
    .parse = json_string,
    .expected = "an address or a block, such as 10.0.0.0/8",
};

static const struct parameter source = {
    .name = "SOURCE",
    .key = "source",
    .parse = json_string,
    .expected = "an address or a block, such as 10.0.0.0/8",
};

static const struct parameter blocked_source = {
    .name = "SOURCE",
    .key = "source",
    .parse = json_string,
    .expected = "a source from 'arknetctl blocks'",
    .choices_command = "blocks",
    .show_choices = view_blocked_sources,
};

static const struct parameter duration = {
    .name = "DURATION",
    .key = "for",
    .parse = parse_duration,
    .expected = "one such as 10m or 2h",
};

static const struct parameter all = {.key = "all"};

static const struct parameter deadline = {.name = "DURATION", .key = "deadline"};

const struct parameter *const command_flags[FLAG_COUNT] = {
    [FLAG_ENDPOINT] = &endpoint, [FLAG_UPSTREAM] = &upstream, [FLAG_CLIENT] = &client,
    [FLAG_ALL] = &all,           [FLAG_DEADLINE] = &deadline, [FLAG_FOR] = &duration,
};

const struct command command_table[] = {
    {.name = "status",
     .summary = "show the daemon, its endpoints and upstreams",
     .timeout_s = QUICK_S,
     .show = view_status},
    {.name = "sessions",
     .summary = "list the open sessions, or those of one endpoint",
     .parameters = {&endpoint},
     .parameters_are_optional = true,
     .flags = FLAG_FILTERS,
     .timeout_s = QUICK_S,
     .show = view_sessions},
    {.name = "metrics", .summary = "print the metrics as Prometheus text", .timeout_s = QUICK_S},
    {.name = "reload", .summary = "apply the configuration, all or nothing", .timeout_s = SLOW_S},
    {.name = "upgrade",
     .summary = "hand the sessions to the installed binary",
     .timeout_s = UPGRADE_S},
    {.name = "kill",
     .summary = "end a session, or all that match the filters",
     .parameters = {&session_id},
     .parameters_are_optional = true,
     .flags = FLAG_FILTERS,
     .has_json = true,
     .timeout_s = QUICK_S},
    {.name = "disable",
     .summary = "give an upstream no new sessions",
     .parameters = {&endpoint, &upstream},
     .flags = 1U << FLAG_ALL,
     .has_json = true,
     .timeout_s = QUICK_S},
    {.name = "enable",
     .summary = "put a disabled upstream back in use",
     .parameters = {&endpoint, &upstream},
     .flags = 1U << FLAG_ALL,
     .has_json = true,
     .timeout_s = QUICK_S},
    {.name = "drain",
     .summary = "disable an upstream, and wait until it has no session",
     .parameters = {&endpoint, &upstream},
     .flags = 1U << FLAG_ALL | 1U << FLAG_DEADLINE,
     .has_json = true,
     .timeout_s = QUICK_S,
     .run = drain_run},
    {.name = "block",
     .summary = "refuse a source for a while, and end its sessions",
     .parameters = {&source},
     .flags = 1U << FLAG_FOR,
     .has_json = true,
     .timeout_s = QUICK_S},
    {.name = "unblock",
     .summary = "let a blocked source in again",
     .parameters = {&blocked_source},
     .has_json = true,
     .timeout_s = QUICK_S},
    {.name = "blocks",
     .summary = "list the blocked sources",
     .timeout_s = QUICK_S,
     .show = view_blocks},
    {.name = "top",
     .summary = "watch endpoints, upstreams and the busiest sources",
     .has_json = true,
     .timeout_s = QUICK_S,
     .run = top_run},
    {0},
};

const struct command *command_find(const char *name)
{
    for (const struct command *command = command_table; command->name; command++) {
        if (strcmp(command->name, name) == 0)
            return command;
    }
    return NULL;
}
