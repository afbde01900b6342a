/* The running daemon, for the files of this folder. While threads run, it belongs to lane 0. */
#pragma once

#include "admin/control/control.h"
#include "admin/daemon_info.h"
#include "admin/http.h"
#include "daemon/heap_trim.h"
#include "daemon/reload.h"
#include "daemon/signals.h"
#include "daemon/systemd.h"
#include "runtime/executor.h"
#include "runtime/io_pool.h"
#include "upgrade/new_process.h"
#include "upgrade/old_process.h"

struct daemon {
    struct daemon_info info;
    struct config *config;
    struct io_pool *pool;
    struct lane *lane;
    struct executor *executor;
    struct executor *reconfigurer; /* one thread for reloads and upgrades, whose jobs are long */

    struct control control;
    struct http http;
    struct notifier notifier;
    struct reload reload;
    struct old_process old_process;
    struct new_process new_process;
    struct predecessors predecessors;
    struct signals signals;
    struct heap_trim heap_trim;

    struct task start;
    struct task ready;
    struct task stopped;
    struct timer drain_deadline;
    bool signalled;
    bool signalled_by_old_process;
    bool signalled_twice;
    bool server_draining;
    bool finished;
    int exit_status;
};

/* Makes `config` the one in force, as server_apply does. On success it takes over `config`,
 * and the caller must free the one before. */
int daemon_apply(struct daemon *daemon, struct config *config, struct task *applied,
                 struct error_text *error_text);

/* Sets up the parts that need the server and the executor, before any lane runs. */
void daemon_connect_parts(struct daemon *daemon);
