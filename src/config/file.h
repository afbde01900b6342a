/* Reads a configuration's files, and finds what they refer to. */
#pragma once

#include "config/problems.h"

#include <sys/types.h>

struct file_id {
    dev_t device;
    ino_t inode;
};

/* The files of one configuration. Starts zeroed; the owner frees `ids`. */
struct file_set {
    struct file_id *ids;
    size_t count;
    size_t bytes;
};

/*
 * Returns the contents, to free, or NULL after a problem or for a file that is in the set already.
 * `included_at` is NULL for the main file, which alone may be a pipe.
 */
char *file_read(struct problems *problems, struct file_set *set, const char *path,
                const struct place *included_at, size_t *length);

/* Each returns a string to free, or NULL with errno set. */

/* The real, absolute path of the directory that holds `path`. */
char *file_directory(const char *path);

/* `path` as seen from the absolute `directory`, without "." steps and doubled slashes. */
char *file_join(const char *directory, const char *path);
