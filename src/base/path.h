/* File names. Each function returns a string to free, or NULL with errno set. */
#pragma once

/* The real, absolute path of the directory that holds `path`. */
char *path_directory(const char *path);

/* `path` as seen from the absolute `directory`, without "." steps and doubled slashes. */
char *path_join(const char *directory, const char *path);
