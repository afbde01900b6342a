/*
 * The new process's side of an upgrade. Until the commit the sockets are still the old process's,
 * so any failure tells it why and exits at once: tidying up would close down what is not ours.
 */
#pragma once

#include "runtime/coroutine.h"
#include "upgrade/freeze.h"
#include "upgrade/wire.h"

struct daemon;

struct new_process {
    bool under_way;
    struct coroutine coroutine;
    struct step step;
    struct step release; /* the old process has told the service manager about us */
    struct timer timeout;
    struct handover handover;
    char old_version[VERSION_BYTES];
    struct predecessor *old;
};

/* Whether this process was started by an upgrade. */
bool new_process_is_expected(void);

/* `reasons` are escaped lines. */
_Noreturn void new_process_refuse(const char *reasons, int status);

/* On lane 0, in place of applying the first configuration. Runs the daemon's `ready` at the end. */
void new_process_start(struct daemon *daemon);
