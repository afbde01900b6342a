/* Finds the word that a misspelt one was meant to be. */
#pragma once

#include <stddef.h>

/* Set `word`, zero the rest, and offer every candidate. */
struct suggestion {
    const char *word;
    const char *best; /* NULL if none is close */
    size_t distance;
    char choices[512]; /* every candidate, for when none is close */
};

void suggest_offer(struct suggestion *suggestion, const char *candidate);
