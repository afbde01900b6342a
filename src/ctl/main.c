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
static int ask(const struct invocation *invocation, const struct command *command,
               size_t argument_count, char **body)
{
    unsigned timeout_s = invocation->timeout_s ? invocation->timeout_s : command->timeout_s;
    json_t *request = json_pack("{ss}", "command", command->name);
    int status = request ? 0 : print_out_of_memory();

    for (size_t i = 0; status == 0 && i < argument_count; i++)
        status = add_argument(request, command->parameters[i], invocation->arguments[i]);
    if (status == 0)
        status = client_ask(invocation->socket_path, timeout_s, request, body);
    json_decref(request);
    return status;
}

static int ask_for_json(const struct invocation *invocation, const struct command *command,
                        size_t argument_count, json_t **reply)
{
    char *body = NULL;
    json_error_t error;
    int status = ask(invocation, command, argument_count, &body);
    if (status)
        return status;

    *reply = json_loads(body, 0, &error);
    free(body);
    return *reply ? 0 : print_malformed(error.text);
}

static int run_for_text(const struct invocation *invocation)
{
    char *body = NULL;
    int status = ask(invocation, invocation->command, invocation->argument_count, &body);

    if (status == 0)
        print_lines(stdout, body);
    free(body);
    return status;
}

static int run_for_json(const struct invocation *invocation)
{
    view *show = invocation->json ? view_json : invocation->command->show;
    json_t *reply = NULL;
    int status = ask_for_json(invocation, invocation->command, invocation->argument_count, &reply);

    if (status == 0)
        status = show(stdout, reply);
    json_decref(reply);
    return status;
}

/* Prints the words that could come next on the command line. */
static int list_choices(const struct invocation *invocation)
{
    if (!invocation->command) {
        for (const struct command *command = command_table; command->name; command++)
            puts(command->name);
        return 0;
    }

    size_t given = invocation->argument_count;
    const struct parameter *parameter = invocation->command->parameters[given];
    if (!parameter)
        return 0;

    json_t *reply = NULL;
    int status = ask_for_json(invocation, command_find(parameter->choices_command), 0, &reply);
    if (status)
        return status;

    const json_t *part =
        parameter->narrow ? parameter->narrow(reply, invocation->arguments[given - 1]) : reply;
    if (part)
        status = parameter->show_choices(stdout, part);
    json_decref(reply);
    return status;
}

static int act(const struct invocation *invocation)
{
    switch (invocation->action) {
    case INVOCATION_HELP:
        invocation_print_help();
        return 0;
    case INVOCATION_VERSION:
        puts("arknetctl " PACKAGE_VERSION);
        return 0;
    case INVOCATION_LIST:
        return list_choices(invocation);
    default:
        return invocation->command->show ? run_for_json(invocation) : run_for_text(invocation);
    }
}

int main(int argc, char **argv)
{
    struct invocation invocation;

    /* Names are UTF-8 whatever the user's locale is, and their widths must be known. */
    setlocale(LC_CTYPE, "C.UTF-8");

    int status = invocation_parse(argc, argv, &invocation);
    if (status == 0)
        status = act(&invocation);
    if (status == 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = print_failure("cannot write to standard output: %s", strerror(errno));
    return status;
}
