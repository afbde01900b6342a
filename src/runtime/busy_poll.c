#include "runtime/busy_poll.h"

#include <uv.h>

enum {
    LOOK_NS = 50000,
    MISSES_MOST = 8, /* so that slow traffic wastes one look in 256 waits */
};

/* Without sched_yield, which would give a busy neighbour its whole time slice. */
static int keep_looking(int epoll_fd, struct epoll_event *events, int capacity)
{
    uint64_t until_ns = uv_hrtime() + LOOK_NS;
    int count;

    do
        count = epoll_wait(epoll_fd, events, capacity, 0);
    while (count == 0 && uv_hrtime() < until_ns);
    return count;
}

int waiter_wait(struct waiter *waiter, int epoll_fd, struct epoll_event *events, int capacity)
{
    if (waiter->plain || waiter->skips > 0) {
        waiter->skips -= !waiter->plain;
        return epoll_wait(epoll_fd, events, capacity, -1);
    }
    int count = epoll_wait(epoll_fd, events, capacity, 0);
    if (count != 0)
        return count;

    count = keep_looking(epoll_fd, events, capacity);
    if (count != 0) {
        waiter->misses = 0;
        return count;
    }
    waiter->skips = (1U << waiter->misses) - 1;
    waiter->misses += waiter->misses < MISSES_MOST;
    return epoll_wait(epoll_fd, events, capacity, -1);
}
