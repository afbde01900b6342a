#include "ctl/options.h"
#include "ctl/print.h"
#include "ctl/request.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

static int run_for_text(const struct options *options)
{
    char *body = NULL;
    int status = request_text(options, options->command->name, &body);

    if (status == 0)
        print_lines(stdout, body);
    free(body);
    return status;
}

static int run_for_json(const struct options *options)
{
    view *show = options->json ? view_json : options->command->show;
    json_t *reply = NULL;
    int status = request_json(options, options->command->name, &reply);

    if (status == 0)
        status = show(stdout, reply);
    json_decref(reply);
    return status;
}

/* Prints the words that could come next on the command line. */
static int list_choices(const struct options *options)
{
    if (!options->command) {
        for (const struct command *command = command_table; command->name; command++)
            puts(command->name);
        return 0;
    }

    const struct parameter *parameter = options->open_flag
                                            ? options->open_flag
                                            : options_parameter(options, options->argument_count);
    if (!parameter || !parameter->choices_command)
        return 0;

    struct options bare = {.socket_path = options->socket_path,
                           .timeout_s = options->timeout_s,
                           .command = command_find(parameter->choices_command)};
    json_t *reply = NULL;
    int status = request_json(&bare, parameter->choices_command, &reply);
    if (status)
        return status;

    const char *endpoint =
        options->argument_count > 0 ? options->arguments[0] : options->flags[FLAG_ENDPOINT];
    const json_t *part = parameter->narrow && endpoint ? parameter->narrow(reply, endpoint) : reply;
    if (part)
        status = parameter->show_choices(stdout, part);
    json_decref(reply);
    return status;
}

static int act(const struct options *options)
{
    switch (options->action) {
    case OPTIONS_HELP:
        options_print_help();
        return 0;
    case OPTIONS_VERSION:
        puts("arknetctl " PACKAGE_VERSION);
        return 0;
    case OPTIONS_LIST:
        return list_choices(options);
    default:
        if (options->command->run)
            return options->command->run(options);
        return options->command->show || options->json ? run_for_json(options)
                                                       : run_for_text(options);
    }
}

int main(int argc, char **argv)
{
    struct options options;

    /* Names are UTF-8 whatever the user's locale is, and their widths must be known. */
    setlocale(LC_CTYPE, "C.UTF-8");

    int status = options_parse(argc, argv, &options);
    if (status == 0)
        status = act(&options);
    if (status == 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = print_failure("cannot write to standard output: %s", strerror(errno));
    return status;
}
