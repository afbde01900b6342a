#include "ctl/client.h"
#include "ctl/invocation.h"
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

static int show_reply(char *body, view *show)
{
    json_error_t error;

    if (!show) {
        print_lines(stdout, body);
        return 0;
    }
    json_t *reply = json_loads(body, 0, &error);
    int status = reply ? show(stdout, reply) : print_malformed(error.text);
    json_decref(reply);
    return status;
}

static int run(const struct invocation *invocation, const struct command *command,
               const char *argument, view *show)
{
    unsigned timeout_s = invocation->timeout_s ? invocation->timeout_s : command->timeout_s;
    json_t *request = json_pack("{ss}", "command", command->name);
    char *body = NULL;
    int status = request ? 0 : print_out_of_memory();

    if (status == 0 && argument)
        status = add_argument(request, command->parameter, argument);
    if (status == 0)
        status = client_ask(invocation->socket_path, timeout_s, request, &body);
    if (status == 0)
        status = show_reply(body, show);
    free(body);
    json_decref(request);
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

    const struct parameter *parameter = invocation->command->parameter;
    if (!parameter || invocation->argument)
        return 0;
    return run(invocation, command_find(parameter->choices_command), NULL, parameter->show_choices);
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
        return run(invocation, invocation->command, invocation->argument,
                   invocation->json ? view_json : invocation->command->show);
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
