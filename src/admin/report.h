/*
 * A long text that is written a piece at a time, as its reader takes it. It costs little memory
 * while the reader stalls, and a piece takes little time. One thread at a time may use it.
 */
#pragma once

#include "base/queue.h"

#include <jansson.h>
#include <stdio.h>

enum report_state {
    REPORT_UNFINISHED,
    REPORT_FINISHED,
    REPORT_FAILED, /* out of memory */
};

/* The start of a larger allocation, whose maker passes it to report_open. */
struct report {
    enum report_state (*write_item)(struct report *report, FILE *out); /* a few lines, or none */
    void (*destroy)(struct report *report);
    FILE *out;
    enum report_state state;
    struct queue text; /* written, and for the reader to take out */
};

/* With the first two fields set and the rest zeroed. Out of memory, it frees it and gives NULL. */
struct report *report_open(struct report *report);

/* Adds the next piece to `text`, unless the report has ended. A piece may be empty. */
void report_advance(struct report *report);

/* Takes NULL. */
void report_free(struct report *report);

/* A path or a peer's text need not be UTF-8, and JSON must. Takes NULL, for null. */
json_t *report_string(const char *text);
