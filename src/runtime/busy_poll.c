#include "runtime/busy_poll.h"

#include <uv.h>

enum {
    POLL_NS = 50000,
    MISSES_MAX = 8, /* so that slow traffic wastes one look in 256 waits */
};

/* Without sched_yield, which would give a busy neighbour its whole time slice. */
static int poll_briefly(int epoll_fd, struct epoll_event *events, int capacity)
{
    uint64_t until_ns = uv_hrtime() + POLL_NS;
    int count;

    do
        count = epoll_wait(epoll_fd, events, capacity, 0);
    while (count == 0 && uv_hrtime() < until_ns);
    return count;
}

int busy_poll_wait(struct busy_poll *busy_poll, int epoll_fd, struct epoll_event *events,
                   int capacity)
{
    if (busy_poll->disabled || busy_poll->skips > 0) {
        busy_poll->skips -= !busy_poll->disabled;
        return epoll_wait(epoll_fd, events, capacity, -1);
    }
    int count = epoll_wait(epoll_fd, events, capacity, 0);
    if (count != 0)
        return count;

    count = poll_briefly(epoll_fd, events, capacity);
    if (count != 0) {
        busy_poll->misses = 0;
        return count;
    }
    busy_poll->skips = (1U << busy_poll->misses) - 1;
    busy_poll->misses += busy_poll->misses < MISSES_MAX;
    return epoll_wait(epoll_fd, events, capacity, -1);
}
