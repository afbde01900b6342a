#include "ctl/client.h"
#include "ctl/options.h"
#include "ctl/print.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

static int add_argument(json_t *request, const struct parameter *parameter, const char *word)
{
    json_t *value = parameter->parse(word);

    if (!value)
        return print_misuse("\"%.200s\" is not an %s; give %s", word, parameter->name,
                            parameter->expected);
    return json_object_set_new(request, parameter->key, value) < 0 ? print_out_of_memory() : 0;
}

/* Sends the command with the first `argument_count` of the invocation's arguments. */
static int ask(const struct options *options, const struct command *command, size_t argument_count,
               char **body)
{
    unsigned timeout_s = options->timeout_s ? options->timeout_s : command->timeout_s;
    json_t *request = json_pack("{ss}", "command", command->name);
    int status = request ? 0 : print_out_of_memory();

    for (size_t i = 0; status == 0 && i < argument_count; i++)
        status = add_argument(request, command->parameters[i], options->arguments[i]);
    if (status == 0)
        status = client_ask(options->socket_path, timeout_s, request, body);
    json_decref(request);
    return status;
}

static int ask_for_json(const struct options *options, const struct command *command,
                        size_t argument_count, json_t **reply)
{
    char *body = NULL;
    json_error_t error;
    int status = ask(options, command, argument_count, &body);
    if (status)
        return status;

    *reply = json_loads(body, 0, &error);
    free(body);
    return *reply ? 0 : print_malformed(error.text);
}

static int run_for_text(const struct options *options)
{
    char *body = NULL;
    int status = ask(options, options->command, options->argument_count, &body);

    if (status == 0)
        print_lines(stdout, body);
    free(body);
    return status;
}

static int run_for_json(const struct options *options)
{
    view *show = options->json ? view_json : options->command->show;
    json_t *reply = NULL;
    int status = ask_for_json(options, options->command, options->argument_count, &reply);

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

    size_t given = options->argument_count;
    const struct parameter *parameter = options->command->parameters[given];
    if (!parameter)
        return 0;

    json_t *reply = NULL;
    int status = ask_for_json(options, command_find(parameter->choices_command), 0, &reply);
    if (status)
        return status;

    const json_t *part =
        parameter->narrow ? parameter->narrow(reply, options->arguments[given - 1]) : reply;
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
        return options->command->show ? run_for_json(options) : run_for_text(options);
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
