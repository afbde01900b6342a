/* What the daemon reports about itself. Lane 0 writes it, and any thread may read it. */
#pragma once

#include "base/counter.h"
#include "server/server.h"
#include "upgrade/draining.h"

#include <time.h>

struct daemon_info {
    /* Constant once the threads run. */
    struct server *server;
    const char *path; /* NULL in the form with no file */
    struct io_config io;
    struct predecessors *predecessors;
    uint64_t started_ms;

    _Atomic time_t started; /* of the first process, since counters pass through upgrades */
    atomic_bool draining;
    counter reloads_succeeded;
    counter reloads_failed;
    atomic_bool last_reload_failed;
    counter upgrades_succeeded;
    counter upgrades_failed;
};
