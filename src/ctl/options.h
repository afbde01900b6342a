/* arknetctl's command line. */
#pragma once

#include "ctl/command.h"

enum invocation_action {
    INVOCATION_RUN,
    INVOCATION_LIST,
    INVOCATION_HELP,
    INVOCATION_VERSION,
};

/* The strings are those of argv. */
struct invocation {
    enum invocation_action action;
    const char *socket_path;
    unsigned timeout_s; /* 0 leaves it to the command */
    bool json;
    const struct command *command; /* never NULL for INVOCATION_RUN */
    const char *arguments[COMMAND_MOST_PARAMETERS];
    size_t argument_count;
};

/* Returns 0, or an exit status after printing what is wrong. */
int invocation_parse(int argc, char **argv, struct invocation *invocation);

void invocation_print_help(void);
