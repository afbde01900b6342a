#include "ctl/request.h"

#include "ctl/client.h"
#include "ctl/print.h"

#include <stdlib.h>
#include <string.h>

static int add_argument(json_t *request, const struct parameter *parameter, const char *word)
{
    json_t *value = parameter->parse(word);

    if (!value)
        return print_misuse("\"%.200s\" is not %s %s; give %s", word,
                            strchr("AEIOU", *parameter->name) ? "an" : "a", parameter->name,
                            parameter->expected);
    return json_object_set_new(request, parameter->key, value) < 0 ? print_out_of_memory() : 0;
}

static int ask(const struct options *options, const char *command, bool as_json, char **body)
{
    unsigned timeout_s = options->timeout_s ? options->timeout_s : options->command->timeout_s;
    json_t *request = json_pack("{ss so* so*}", "command", command, "json",
                                as_json && options->command->has_json ? json_true() : NULL, "all",
                                options->flags[FLAG_ALL] ? json_true() : NULL);
    int status = request ? 0 : print_out_of_memory();

    for (size_t i = 0; status == 0 && i < options->argument_count; i++)
        status = add_argument(request, options_parameter(options, i), options->arguments[i]);
    for (enum flag flag = 0; status == 0 && flag < FLAG_COUNT; flag++)
        if (options->flags[flag] && command_flags[flag]->parse)
            status = add_argument(request, command_flags[flag], options->flags[flag]);
    if (status == 0)
        status = client_ask(options->socket_path, timeout_s, request, body);
    json_decref(request);
    return status;
}

int request_text(const struct options *options, const char *command, char **body)
{
    return ask(options, command, false, body);
}

int request_json(const struct options *options, const char *command, json_t **reply)
{
    char *body = NULL;
    json_error_t error;
    int status = ask(options, command, true, &body);

    if (status)
        return status;
    *reply = json_loads(body, 0, &error);
    free(body);
    return *reply ? 0 : print_malformed(error.text);
}
