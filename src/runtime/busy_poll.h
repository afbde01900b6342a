/*
 * Sleeping and being woken takes longer than relaying a message. So while events follow one another
 * within microseconds, a thread polls for that long before it sleeps. A poll in vain costs as much
 * CPU as several sleeps, so polling pays only where nearly every poll finds something.
 */
#pragma once

#include <stdbool.h>

/* For one thread at a time. Starts zeroed. */
struct busy_poll {
    unsigned misses; /* polls in vain, since the last long run of hits */
    unsigned hits;   /* since the last miss */
    unsigned skips;  /* waits to go before it is tried again */
};

/* Calls `poll` until it finds something, or gives up. False means that the thread should sleep. */
bool busy_poll_wait(struct busy_poll *busy_poll, bool (*poll)(void *argument), void *argument);
