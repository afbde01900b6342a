/* Text on its way to a terminal. Whatever came from the user or the daemon is escaped. */
#pragma once

#include "base/macros.h"

#include <stdio.h>

void print_escaped(FILE *out, const char *text);

/* Keeps the line ends of `text`, and adds the last one if it is missing. Overwrites `text`. */
void print_lines(FILE *out, char *text);

/* One message on stderr. Each returns the exit status that goes with it. */
int print_failure(const char *format, ...) PRINTF_LIKE(1);
int print_misuse(const char *format, ...) PRINTF_LIKE(1);
int print_out_of_memory(void);
int print_malformed(const char *detail);
