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
    const char *choices_command; /* whose reply holds the present values, or NULL */
    /* Optional: the part of that reply that the endpoint given before this one names, or NULL. */
    const json_t *(*narrow)(const json_t *reply, const char *previous);
    view *show_choices;
};

/* Options that only some commands take. */
enum flag {
    FLAG_ENDPOINT,
    FLAG_UPSTREAM,
    FLAG_CLIENT,
    FLAG_ALL,
    FLAG_DEADLINE,
    FLAG_FOR,
    FLAG_COUNT
};

#define FLAG_FILTERS (1U << FLAG_ENDPOINT | 1U << FLAG_UPSTREAM | 1U << FLAG_CLIENT)

/* By enum flag. The key is the option's name too. */
extern const struct parameter *const command_flags[FLAG_COUNT];

struct options;

struct command {
    const char *name;
    const char *summary;
    const struct parameter *parameters[COMMAND_MAX_PARAMETERS + 1]; /* ends with NULL */
    bool parameters_are_optional;
    unsigned flags; /* bits by enum flag */
    unsigned timeout_s;
    view *show;    /* NULL if the reply is text, not JSON */
    bool has_json; /* the daemon gives JSON in place of that text when asked */
    int (*run)(const struct options *options); /* for one that takes several requests */
};

/* Ends with a zeroed one. */
extern const struct command command_table[];

const struct command *command_find(const char *name);

/* Digits only. Returns 0 for anything else, and for a number that is too large. */
long long command_parse_number(const char *word);
