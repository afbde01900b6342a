/*
 * The signals that the daemon acts on. Every thread blocks them and lane 0 reads them, so each is
 * at any moment either pending or handled. An upgrade relies on that.
 */
#pragma once

#include "runtime/watch.h"

#include <sys/types.h>

struct signals;

typedef void signal_handler(struct signals *signals, int number, pid_t sender);

/* The owner sets `watch.fd` to -1, and zeroes the rest. */
struct signals {
    struct watch watch;
    struct lane *lane;
    signal_handler *handle;
};

/* Before any other thread is started. */
void signals_block(void);

/* Returns 0 or a negative errno. Call signals_close in either case. */
int signals_open(struct signals *signals);
void signals_close(struct signals *signals);

/* On the lane. Returns 0 or a negative errno. */
int signals_start(struct signals *signals, struct lane *lane, signal_handler *handle);
void signals_stop(struct signals *signals);
