/* Hands the service to a new process, or changes nothing. For lane 0. */
#pragma once

#include "admin/control.h"
#include "runtime/coroutine.h"
#include "runtime/executor.h"
#include "upgrade/freeze.h"
#include "upgrade/successor.h"

enum upgrade_stage {
    UPGRADE_NONE,
    UPGRADE_WANTED, /* it waits for a reload, or for the start */
    UPGRADE_RUNNING,
    UPGRADE_DONE, /* this process only finishes the sessions that could not move */
};

/* Starts zeroed, but for `arguments`. */
struct upgrade {
    char **arguments;
    enum upgrade_stage stage;
    struct control_client *client; /* or NULL */
    struct executor *executor;     /* a thread of its own, since it waits for the successor */

    struct coroutine coroutine;
    struct step step;
    struct job job;
    bool ok;
    uint64_t paused_ns;
    struct handover handover;
    struct successor successor;

    struct watch stop_request; /* for the end of the channel, after which the service is stopping */
    struct timer report;
};

/* `client` gets the result, unless it is NULL. */
void upgrade_request(struct daemon *daemon, struct control_client *client);

/* When no reload is busy: begins one that is wanted. */
void upgrade_begin_if_wanted(struct daemon *daemon);

/* Why the daemon's state must be left alone now, or NULL. */
const char *upgrade_busy_reason(const struct upgrade *upgrade);

/* For a stop. Returns whether an upgrade is running, which will call daemon_stop when it is over.
 */
bool upgrade_interrupt(struct upgrade *upgrade);

/* When the server has stopped. */
void upgrade_close(struct daemon *daemon);
