/* The command line of arknetd. */
#pragma once

#include "config/load/load.h"

enum options_action {
    OPTIONS_RUN,
    OPTIONS_CHECK,
    OPTIONS_HELP,
    OPTIONS_VERSION,
};

/* The strings are those of argv. */
struct options {
    enum options_action action;
    const char *path; /* NULL in the form with no file */
    struct config_arguments arguments;
};

/* Returns 0, -ENOMEM, or -EINVAL after saying why on stderr. Call options_clear in every case. */
int options_parse(int argc, char **argv, struct options *options);
void options_clear(struct options *options);

void options_print_help(void);
