/* Small macros that every folder uses. */
#pragma once

#include <stddef.h>

/* Beside EXIT_SUCCESS and EXIT_FAILURE: the command line was wrong. */
#define EXIT_USAGE 2

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* The `type` whose field `member` is at `pointer`. */
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer) - (offsetof(type, member))))

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* A macro's value as a string. */
#define TEXT_OF(macro) TEXT_OF_TOKENS(macro)
#define TEXT_OF_TOKENS(tokens) #tokens
