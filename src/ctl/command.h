/* The commands. Parsing, the help and the completion all follow from their table. */
#pragma once

#include "ctl/view.h"

#include <stdbool.h>

struct parameter {
    const char *name;
    const char *key;                    /* in the request */
    json_t *(*parse)(const char *word); /* NULL for a word that is not `expected` */
    const char *expected;
    const char *choices_command; /* whose reply holds the present values */
    view *show_choices;
};

struct command {
    const char *name;
    const char *summary;
    const struct parameter *parameter; /* or NULL */
    bool parameter_is_optional;
    unsigned timeout_s;
    view *show; /* NULL if the reply is text, not JSON */
};

/* Ends with a zeroed one. */
extern const struct command command_table[];

const struct command *command_find(const char *name);

/* Digits only. Returns 0 for anything else, and for a number that is too large. */
long long command_parse_number(const char *word);
