/* arknetctl's command line. */
#pragma once

#include "ctl/command.h"

enum options_action {
    OPTIONS_RUN,
    OPTIONS_LIST,
    OPTIONS_HELP,
    OPTIONS_VERSION,
};

/* The strings are those of argv. */
struct options {
    enum options_action action;
    const char *socket_path;
    unsigned timeout_s; /* 0 leaves it to the command */
    bool json;
    const struct command *command; /* never NULL for OPTIONS_RUN */
    const char *arguments[COMMAND_MAX_PARAMETERS];
    size_t argument_count;
    const char *flags[FLAG_COUNT];     /* the value of each that is given; empty for --all */
    const struct parameter *open_flag; /* for OPTIONS_LIST: the last word is this option */
};

/* Returns 0, or an exit status after printing what is wrong. */
int options_parse(int argc, char **argv, struct options *options);

/* The parameter of an argument by its position, or NULL. --all stands for the first. */
const struct parameter *options_parameter(const struct options *options, size_t index);

void options_print_help(void);
