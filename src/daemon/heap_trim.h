/*
 * Gives free pages of the heap back to the kernel when the number of sessions has fallen. By
 * itself, malloc gives back only those that lie above the last block in use. For lane 0.
 */
#pragma once

#include "runtime/executor.h"
#include "runtime/timer.h"
#include "server/server.h"

/* Starts zeroed. */
struct heap_trim {
    struct server *server;
    struct executor *executor;
    struct timer timer;
    struct job job;
    bool busy;
    uint64_t last_session_id; /* at the last sample */
    unsigned open_sessions;   /* at the last sample */
    uint64_t peak_load;       /* since the last trim */
};

void heap_trim_start(struct heap_trim *trim, struct server *server, struct executor *executor);

/* Takes one that was never started. */
void heap_trim_stop(struct heap_trim *trim);
