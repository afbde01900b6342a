/* A log line as one JSON object. */
#pragma once

#include "base/log.h"

/*
 * Writes the object without a newline, and returns its length. Texts are escaped as in the text
 * format, and are shortened if the object would not fit. `size` has room for all but the texts.
 */
size_t log_json_compose(char *out, size_t size, enum log_level level, const char *message,
                        const struct log_field *fields, size_t field_count);
