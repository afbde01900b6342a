/*
 * Rewrites a file into the part of libconfig's syntax that every version reads alike, and refuses,
 * with a reason, what libconfig would misread or call only a "syntax error".
 *
 * In the result comments and trailing commas are gone, arrays are lists, whole numbers are 64 bits
 * wide, and every key and value is still on its line.
 */
#pragma once

#include "config/reader/errors.h"

/* Adds an error, and returns false, for a file that is binary or UTF-16. */
bool normalize_is_text(struct errors *errors, const char *file, const char *text, size_t length);

/* `length` is within BOUND_TEXT_MIB. Returns a string to free, or NULL after adding errors. */
char *normalize_text(struct errors *errors, const char *file, const char *text, size_t length);
