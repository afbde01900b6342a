/* `arknetctl top`. On a terminal it runs until it is told to quit; elsewhere it prints once. */
#pragma once

#include "ctl/options.h"

/* Returns an exit status. */
int top_run(const struct options *options);
