/* Starts the program again, as a process that is not our child, so that systemd can adopt it. */
#pragma once

#include <sys/types.h>

/* The path by which this process was started. A package manager may have put a new file there. */
const char *spawn_path(void);

/* Why the service would end with this process, whatever else still runs; or NULL. */
const char *spawn_refusal(void);

/* Blocks for a moment. The new process gets `channel`. Returns its id, or a negative errno. */
pid_t spawn_successor(char **arguments, int channel);
