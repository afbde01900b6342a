/* The old process's side of an upgrade: it hands the service over, or changes nothing. For lane 0.
 */
#pragma once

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

struct old_process;

struct old_process_handlers {
    /* Once for each request. `text` is the result, or after a failure as `successor.reasons`. */
    void (*report)(struct old_process *old, void *requester, bool ok, const char *text);
    /* An upgrade that was running is over. `stage` says which way it went. */
    void (*ended)(struct old_process *old);
    /* After the upgrade: the service is stopping, so this process must stop too. */
    void (*stop)(struct old_process *old);
};

/* The owner sets the first four fields, and zeroes the rest. */
struct old_process {
    const struct old_process_handlers *handlers;
    char **arguments;
    struct executor *executor; /* its jobs wait for the successor, so it must have no others */
    struct handover handover;

    enum upgrade_stage stage;
    bool stopping;
    bool stops_successor; /* the stop was asked for while this was still the main process */
    void *requester;
    struct coroutine coroutine;
    struct step step;
    struct job job;
    bool ok;
    uint64_t paused_ns;
    struct successor successor;

    struct watch requests; /* for the end of the channel, which means that the service stops */
    struct timer report;
};

/* Returns whether an upgrade is now wanted. If not, the refusal has been reported. */
bool old_process_request(struct old_process *old, void *requester);

/* When no reload is busy: begins an upgrade if one is wanted. Returns whether it is running. */
bool old_process_begin(struct old_process *old);

/* Why the daemon's state must be left alone now, or NULL. */
const char *old_process_busy_reason(const struct old_process *old);

/* For a stop. Returns whether an upgrade is running, in which case the stop must wait for its end.
 */
bool old_process_interrupt(struct old_process *old);

/* For a second stop signal: passes it on, if the first was passed on. */
void old_process_hurry(const struct old_process *old);

/* When the server has stopped: ends the channel, so that the successor waits no longer. */
void old_process_close(struct old_process *old);
