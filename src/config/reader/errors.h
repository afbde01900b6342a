/* What is wrong with a configuration, as lines of "FILE:LINE: what is wrong; what is right". */
#pragma once

#include "base/macros.h"

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. The owner frees `text`. */
struct errors {
    char *text;
    size_t length;
    unsigned count;
    bool out_of_memory;
};

struct place {
    const char *file;
    unsigned line;        /* 0: the file as a whole */
    const char *endpoint; /* its name, or NULL */
};

/* Escapes the line. Formats cut what the user wrote short, so that the remedy always fits. */
void errors_add(struct errors *errors, struct place place, const char *format, ...) PRINTF_LIKE(3);

/* Whether a line that is listed holds this message. */
bool errors_have(const struct errors *errors, const char *message);

/* Takes back what has been added since `earlier` was copied from `errors`. */
void errors_rewind(struct errors *errors, const struct errors *earlier);

/* Whether nothing more will be listed, so that looking further is pointless. */
bool errors_full(const struct errors *errors);

/* Passes on the result of an allocation, noting a failure. */
void *errors_allocated(struct errors *errors, void *memory);

/* Set `word`, zero the rest, and offer every candidate. */
struct suggestion {
    const char *word;
    const char *best; /* NULL if none is close */
    size_t distance;
    char choices[768]; /* every candidate, for when none is close */
};

void suggest_offer(struct suggestion *suggestion, const char *candidate);
