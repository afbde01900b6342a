/* What the daemon reports about itself. Lane 0 writes it, and any thread may read it. */
#pragma once

#include "base/counter.h"
#include "session/server.h"

#include <time.h>

struct vitals {
    /* Constant once the threads run. */
    struct server *server;
    const char *path; /* NULL in the form with no file */
    struct io_config io;
    time_t started;
    uint64_t started_ms;

    atomic_bool draining;
    counter reloads_succeeded;
    counter reloads_failed;
    atomic_bool last_reload_failed;
};
