/*
 * The new process's side of an upgrade. Until the commit the sockets are still the old process's,
 * so any failure tells it why and exits at once: tidying up would close down what is not ours.
 */
#pragma once

#include "runtime/coroutine.h"
#include "upgrade/freeze.h"
#include "upgrade/wire.h"

/* The owner sets the first three fields, and zeroes the rest. */
struct new_process {
    /* Applies the first configuration, as server_apply does. */
    int (*apply)(struct new_process *new_process, struct error_text *error_text);
    struct task *ready; /* runs at the end */
    struct handover handover;

    struct coroutine coroutine;
    struct step step;
    struct step release; /* the old process has told the service manager about us */
    struct timer timeout;
    char old_version[VERSION_BYTES];
    struct predecessor *old;
    pid_t old_pid; /* 0 until the commit */
};

/* Whether this process was started by an upgrade. */
bool new_process_is_expected(void);

/* `reasons` are escaped lines. */
_Noreturn void new_process_refuse(const char *reasons, int status);

/* On lane 0, in place of applying the first configuration. */
void new_process_start(struct new_process *new_process);

/* For a stop signal. Before the commit, this fails the upgrade and exits. */
void new_process_interrupt(const struct new_process *new_process);
