/*
 * Lines on stderr, from any thread. Between log_start and log_stop a thread of its own does the
 * writing, so a stderr that blocks costs lines, which are counted, and never holds up the caller.
 */
#pragma once

#include "base/macros.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

/* By enum log_level, with NULL at the end. */
extern const char *const log_level_names[];

enum log_field_type {
    LOG_FIELD_NUMBER,
    LOG_FIELD_WORD,   /* has no spaces; NULL is "-", or null in JSON */
    LOG_FIELD_QUOTED, /* may hold anything; with NULL the field is left out */
};

struct log_field {
    const char *name;
    enum log_field_type type;
    const char *text;
    uint64_t number;
};

struct log_limit {
    uint64_t window_start_s;
    unsigned written;
    unsigned suppressed;
};

/* Returns 0 or a negative errno. */
int log_start(void);

/* Writes what is queued, giving up on a stderr that takes nothing for a second. */
void log_stop(void);

/* For a program other than arknetd, before its first line. */
void log_set_program(const char *name);

void log_set_level(enum log_level level);
void log_set_format(enum log_format format);

/* Control characters in the result are escaped, so arguments may hold anything. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

/* `lines` each end in a newline. */
void log_lines(enum log_level level, const char *lines);

/* An info line that is written at every level, for what has a switch of its own. */
void log_record(const char *message, const struct log_field *fields, size_t field_count);

void log_line_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/* For lines that a peer can cause: each place of use writes at most five in ten seconds. */
#define LOG_LIMITED(level, ...)                                                                    \
    do {                                                                                           \
        static struct log_limit limit_here;                                                        \
        log_line_limited(&limit_here, level, __VA_ARGS__);                                         \
    } while (0)
