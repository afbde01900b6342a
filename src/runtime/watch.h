/* Readiness of descriptors. Use a watch on its lane only. An active watch counts as work. */
#pragma once

#include "runtime/lane.h"

#include <sys/epoll.h>

struct watch;

typedef void watch_ready(struct watch *watch, uint32_t events);

/* The owner sets `fd`, and zeroes the rest. */
struct watch {
    watch_ready *ready;
    int fd;
    uint32_t slot; /* 0 while not active */
};

static inline bool watch_is_active(const struct watch *watch)
{
    return watch->slot != 0;
}

/* `events` are epoll's, EPOLLET included. Returns 0 or a negative errno. */
int watch_start(struct lane *lane, struct watch *watch, uint32_t events, watch_ready *ready);

/* Replaces the events. What holds now is reported again, even with EPOLLET. */
int watch_rearm(struct lane *lane, struct watch *watch, uint32_t events);

/* Tells the lane that an active watch was copied to `watch`, and the original abandoned. */
void watch_moved(struct lane *lane, struct watch *watch, watch_ready *ready);

/* No callback follows for an event that is fetched already. Later events are reported as usual. */
void watch_drop_fetched(struct lane *lane, const struct watch *watch);

/*
 * After either of these no callback follows, not even for an event already fetched, and the watch
 * may be freed. Both take a watch that is not active. watch_close also closes `fd`, unless it is
 * -1; when the socket has another descriptor, here or in another process, call watch_stop first.
 */
void watch_stop(struct lane *lane, struct watch *watch);
void watch_close(struct lane *lane, struct watch *watch);
