/* The text files in /etc that say how names are resolved. */
#pragma once

#define SYSTEM_FILE_BLANKS " \t\r\v\f"

/*
 * Reads the whole file into a string for the caller to free. As for glibc, a file that is missing
 * or forbidden is empty. Returns 0 or a negative errno.
 */
int system_file_read(const char *path, char **text);

/* Cuts the next line from `*rest`, without its comment. Returns NULL after the last. */
char *system_file_next_line(char **rest);
