/*
 * Waits on an epoll. Sleeping and being woken takes longer than relaying a message, so while events
 * follow one another within microseconds, the thread looks again for that long before it sleeps.
 */
#pragma once

#include <stdbool.h>
#include <sys/epoll.h>

/* For one thread at a time. Starts zeroed. */
struct busy_poll {
    bool disabled;   /* always sleeps at once */
    unsigned misses; /* how often in a row looking again was in vain */
    unsigned skips;  /* waits to go before it is tried again */
};

/* As epoll_wait with no time-out. */
int busy_poll_wait(struct busy_poll *busy_poll, int epoll_fd, struct epoll_event *events,
                   int capacity);
