/* The life cycle: start, serve, and stop in order. */
#pragma once

#include "config/config.h"

/*
 * Serves until told to stop, and returns the exit status. Takes over `config`.
 * `path` is where that came from, or NULL, and `arguments` are for a successor.
 * Call it once, from the only thread.
 */
int daemon_run(struct config *config, const char *path, char **arguments);
