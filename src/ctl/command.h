/* The commands. Parsing, the help and the completion all follow from their table. */
#pragma once

#include "ctl/view.h"

#include <stdbool.h>

enum {
    COMMAND_MAX_PARAMETERS = 2,
};

struct parameter {
    const char *name;
    const char *key;                    /* in the request */
    json_t *(*parse)(const char *word); /* NULL for a word that is not `expected` */
    const char *expected;
    const char *choices_command; /* whose reply holds the present values */
    /* Optional: the part of that reply that the argument before this one names, or NULL. */
    const json_t *(*narrow)(const json_t *reply, const char *previous);
    view *show_choices;
};

struct command {
    const char *name;
    const char *summary;
    const struct parameter *parameters[COMMAND_MAX_PARAMETERS + 1]; /* ends with NULL */
    bool parameters_are_optional;
    unsigned timeout_s;
    view *show; /* NULL if the reply is text, not JSON */
};

/* Ends with a zeroed one. */
extern const struct command command_table[];

const struct command *command_find(const char *name);

/* Digits only. Returns 0 for anything else, and for a number that is too large. */
long long command_parse_number(const char *word);
