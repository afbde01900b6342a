#include "ctl/options.h"

#include "ctl/print.h"

#include <getopt.h>

#define DEFAULT_SOCKET "/run/arknetd/control.sock"

enum {
    NOT_AN_OPTION = 1,
    OPTION_JSON = 256,
    OPTION_LIST,
    OPTION_TIMEOUT,
    OPTION_FLAGS, /* and those after it, by enum flag */
};

enum {
    HELP_COLUMN = 29,
    LONGEST_TIMEOUT_S = 24 * 60 * 60,
};

static const struct option long_options[] = {
    {"socket", required_argument, NULL, 's'},
    {"json", no_argument, NULL, OPTION_JSON},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"endpoint", required_argument, NULL, OPTION_FLAGS + FLAG_ENDPOINT},
    {"upstream", required_argument, NULL, OPTION_FLAGS + FLAG_UPSTREAM},
    {"client", required_argument, NULL, OPTION_FLAGS + FLAG_CLIENT},
    {"all", no_argument, NULL, OPTION_FLAGS + FLAG_ALL},
    {"deadline", required_argument, NULL, OPTION_FLAGS + FLAG_DEADLINE},
    {"for", required_argument, NULL, OPTION_FLAGS + FLAG_FOR},
    {"list", no_argument, NULL, OPTION_LIST},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

void options_print_help(void)
{
    fputs("Usage: arknetctl [OPTION...] COMMAND [ARGUMENT...]\n"
          "\n"
          "Inspect and control a running arknetd.\n"
          "\n"
          "Commands:\n",
          stdout);
    for (const struct command *command = command_table; command->name; command++) {
        int width = printf("  %s", command->name);

        for (size_t i = 0; command->parameters[i]; i++)
            width += printf(command->parameters_are_optional ? " [%s]" : " %s",
                            command->parameters[i]->name);
        printf("%*s%s\n", HELP_COLUMN - width, "", command->summary);
    }
    fputs("\n"
          "Options:\n"
          "  -s, --socket PATH      control socket; the default is " DEFAULT_SOCKET "\n"
          "      --json             print the result as JSON\n"
          "      --endpoint NAME    for sessions and kill: those of this endpoint\n"
          "      --upstream ADDRESS for sessions and kill: those on this upstream\n"
          "      --client SOURCE    for sessions and kill: those from this source\n"
          "      --all              for disable, enable and drain: in place of ENDPOINT\n"
          "      --deadline DURATION\n"
          "                         for drain: then end the sessions that are left\n"
          "      --for DURATION     for block: how long it lasts; the default is 1h\n"
          "      --timeout SECONDS  how long to wait: 10; 60 for reload; 660 for upgrade\n"
          "      --list             run nothing; list the commands, or COMMAND's choices\n"
          "  -h, --help             show this help\n"
          "  -V, --version          show the version\n"
          "\n"
          "IN counts what came from clients, and OUT what went to them.\n"
          "arknetctl exits with 0 on success, 1 on failure and 2 for a wrong command line.\n",
          stdout);
}

const struct parameter *options_parameter(const struct options *options, size_t index)
{
    index += options->flags[FLAG_ALL] != NULL;
    return index < COMMAND_MAX_PARAMETERS ? options->command->parameters[index] : NULL;
}

static int take_word(struct options *options, const char *word)
{
    static const char *const amounts[COMMAND_MAX_PARAMETERS + 1] = {"none", "only one", "only two"};
    const struct command *command = options->command;

    if (!command) {
        options->command = command_find(word);
        return options->command ? 0 : print_misuse("unknown command \"%.200s\"", word);
    }
    if (!command->parameters[options->argument_count])
        return print_misuse("unexpected argument \"%.200s\"; %s takes %s", word, command->name,
                            amounts[options->argument_count]);
    options->arguments[options->argument_count++] = word;
    return 0;
}

static int take_timeout(struct options *options, const char *word)
{
    long long seconds = command_parse_number(word);

    if (seconds == 0 || seconds > LONGEST_TIMEOUT_S)
        return print_misuse("\"%.200s\" is not a time-out; give 1 to %d seconds", word,
                            LONGEST_TIMEOUT_S);
    options->timeout_s = (unsigned)seconds;
    return 0;
}

static int check_form(const struct options *options)
{
    const struct command *command = options->command;

    if (options->action == OPTIONS_LIST)
        return 0;
    if (!command)
        return print_misuse("the command is missing; give one, such as status");
    for (enum flag flag = 0; flag < FLAG_COUNT; flag++)
        if (options->flags[flag] && !(command->flags & 1U << flag))
            return print_misuse("%s does not take --%s; leave it out", command->name,
                                command_flags[flag]->key);
    if (options->flags[FLAG_ALL] && options->argument_count == COMMAND_MAX_PARAMETERS)
        return print_misuse("--all stands in place of ENDPOINT; leave one of the two out");
    if (options->flags[FLAG_ENDPOINT] && options->argument_count > 0 &&
        command->parameters[0] == command_flags[FLAG_ENDPOINT])
        return print_misuse("the endpoint is given twice; leave out --endpoint");
    if (options->json && !command->show && !command->has_json)
        return print_misuse("%s has no JSON form; leave out --json", command->name);

    const struct parameter *missing = options_parameter(options, options->argument_count);
    bool has_filter = options->flags[FLAG_ENDPOINT] || options->flags[FLAG_UPSTREAM] ||
                      options->flags[FLAG_CLIENT];
    /* Only a listing may be about every session. */
    if (missing && !(command->parameters_are_optional && (command->show || has_filter)))
        return print_misuse("%s needs %s, %s", command->name, missing->name, missing->expected);
    return 0;
}

int options_parse(int argc, char **argv, struct options *options)
{
    int status = 0;

    *options = (struct options){.socket_path = DEFAULT_SOCKET};
    while (status == 0) {
        /* The - keeps argv in order, so this is the word that the next option comes from. */
        const char *word = argv[optind];

        int option = getopt_long(argc, argv, "-:s:hV", long_options, NULL);

        if (option >= OPTION_FLAGS) {
            options->flags[option - OPTION_FLAGS] = optarg ? optarg : "";
            continue;
        }
        if (option == ':' && optopt >= OPTION_FLAGS && options->action == OPTIONS_LIST) {
            options->open_flag = command_flags[optopt - OPTION_FLAGS];
            return 0;
        }
        switch (option) {
        case -1:
            while (status == 0 && optind < argc)
                status = take_word(options, argv[optind++]);
            return status ? status : check_form(options);
        case NOT_AN_OPTION:
            status = take_word(options, optarg);
            break;
        case 's':
            options->socket_path = optarg;
            break;
        case OPTION_JSON:
            options->json = true;
            break;
        case OPTION_TIMEOUT:
            status = take_timeout(options, optarg);
            break;
        case OPTION_LIST:
            options->action = OPTIONS_LIST;
            break;
        case 'h':
            options->action = OPTIONS_HELP;
            return 0;
        case 'V':
            options->action = OPTIONS_VERSION;
            return 0;
        case ':':
            return print_misuse("%.200s needs a value", word);
        default:
            return print_misuse("unknown option \"%.200s\"", word);
        }
    }
    return status;
}
