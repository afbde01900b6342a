/*
 * The old process's end of the talk with the new one. The calls that return bool block,
 * and replace the message that they send with its answer.
 */
#pragma once

#include "upgrade/wire.h"

struct successor {
    int channel;
    int far_end; /* until the process has it */
    pid_t pid;
    int pidfd;
    unsigned waited_s; /* for it to prepare */
    char version[VERSION_BYTES];
    char *reasons; /* after a failure: escaped lines, or NULL when out of memory */
};

/* Returns 0 or a negative errno. Call successor_close in either case. */
int successor_open(struct successor *successor);
void successor_close(struct successor *successor);

/* Starts it, and sends the listeners. Returns whether it is ready for the rest. */
bool successor_prepare(struct successor *successor, char **arguments,
                       struct wire_message *listeners);

/* Returns whether it has committed. If not, it never will. */
bool successor_commit(struct successor *successor, struct wire_message *state);

/* From any thread: ends the call that is blocking. What it then returns still holds. */
void successor_interrupt(const struct successor *successor);

void successor_signal(const struct successor *successor, int number);
