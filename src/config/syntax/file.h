/* Reads a configuration's files, and finds what they refer to. */
#pragma once

#include "config/errors.h"

#include <sys/types.h>

#define FILE_LET_READ "let the user that runs arknetd read it"

/* The files of one configuration. Starts zeroed. */
struct file_set {
    void *ids; /* a tsearch tree */
    size_t bytes;
};

void file_set_clear(struct file_set *set);

/*
 * Returns the contents, to free, or NULL after a problem or for a file that is in the set already.
 * `included_at` is NULL for the main file, which alone may be a pipe.
 */
char *file_read(struct problems *problems, struct file_set *set, const char *path,
                const struct place *included_at, size_t *length);

/* Returns the length, or a negative errno: -EFBIG past `limit`. Free `text` either way. */
ssize_t file_read_regular(const char *path, size_t limit, char **text);

/* Why a file could not be read. The result may be in `buffer`. */
const char *file_explain(int error, char *buffer, size_t size);

/* Each returns a string to free, or NULL with errno set. */

/* The real, absolute path of the directory that holds `path`. */
char *file_directory(const char *path);

/* `path` as seen from the absolute `directory`, without "." steps and doubled slashes. */
char *file_join(const char *directory, const char *path);
