/* What the daemon reports about itself. Lane 0 writes it, and any thread may read it. */
#pragma once

#include "server/server.h"
#include "server/stats/stats.h"
#include "upgrade/draining.h"

struct daemon_info {
    /* Constant once the threads run. */
    struct server *server;
    const char *path; /* NULL in the form with no file */
    struct io_config io;
    struct predecessors *predecessors;
    uint64_t started_ms;

    atomic_bool draining;
    atomic_bool last_reload_failed;
    struct daemon_stats stats;
};
