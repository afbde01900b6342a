/* Reads a configuration's files, and parses them. */
#pragma once

#include "config/reader/reader.h"

#include <sys/types.h>

#define FILE_LET_READ "let the user that runs arknetd read it"

void file_set_clear(struct file_set *set);

/*
 * Returns the contents, to free, or NULL after an error or for a file that has been read already.
 * `included_at` is NULL for the main file, which alone may be a pipe.
 */
char *file_read(struct reader *reader, const char *path, const config_setting_t *included_at,
                size_t *length);

/*
 * Returns the length of `text`, which a NUL follows, or a negative errno: -EFBIG past `limit`.
 * Free `text` either way.
 */
ssize_t file_read_regular(const char *path, size_t limit, char **text);

/* Why a file could not be read. The result may be in `buffer`. */
const char *file_explain(int error, char *buffer, size_t size);

/* Reads `text`, as the contents of `file`, into the configuration by the table `keys`. */
void file_parse(struct reader *reader, const char *file, const char *text, size_t length,
                const struct key *keys);
