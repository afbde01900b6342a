/* Keeps text from users and peers harmless in logs and on terminals. */
#pragma once

#include "base/macros.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

/*
 * Copies `text` to `out`, writing as \xNN each byte of a control character (C0, DEL, C1, line
 * separators, direction overrides) and each byte that is not valid UTF-8. Stops at a whole
 * character when `out` is full. `size` is at least 1. Returns the length, without the final NUL.
 */
size_t text_escape(char *out, size_t size, const char *text);

/* Whether text_escape would leave `text` as it is. */
bool text_is_plain(const char *text);

/* Makes plain text safe between double quotes, and returns `out`. */
const char *text_quote(char *out, size_t size, const char *text);

/* One escaped line with its newline, for the caller to free; NULL when out of memory. */
char *text_line(const char *format, ...) PRINTF_LIKE(1);
char *text_vline(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));
