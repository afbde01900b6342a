/* What arknet-bench prints. */
#pragma once

#include "bench/run.h"

/* One line on stderr that rewrites itself, if that is a terminal. */
void report_progress(const struct run *run, uint64_t now_ns);
void report_clear_progress(void);

/* One line for each target. With --json they go to stderr. */
void report_interval(const struct options *options, const struct interval *interval);

/* Says how many connections are held, and returns whether there are any. */
bool report_holding(const struct run *run);

/* Prints the results. Returns whether every target answered, and without an error. */
bool report_results(const struct run *run);
