/*
 * The TCP clients of one endpoint that wait for an upstream, on all lanes, first come first served.
 * A client waits only behind those of its own group. The queue goes with the endpoint's name, and
 * so outlives reloads. Counted, and for any thread.
 */
#pragma once

#include "base/list.h"
#include "runtime/lane.h"
#include "upstream/group.h"

struct client_queue;

/* Between joining and `done`, only the queue may touch it. */
struct waiter {
    struct list link;
    uint64_t ticket; /* the lowest goes first */
    uint64_t since_ms;
    struct upstream_group *group; /* the owner keeps it alive */
    struct balance_request request;
    struct tried tried;
    struct upstream *chosen; /* entered; NULL if there is nothing left to wait for */
    struct lane *lane;
    struct task done; /* is posted to the lane */
};

/* Returns NULL when out of memory. */
struct client_queue *client_queue_create(void);
struct client_queue *client_queue_hold(struct client_queue *queue);

/* These two take NULL. */
void client_queue_release(struct client_queue *queue);
/* Gives upstreams to those that can have one now. It costs one load while nobody waits. */
void client_queue_serve(struct client_queue *queue);

/* Returns false if `max` wait for its group already. */
bool client_queue_join(struct client_queue *queue, struct waiter *waiter, unsigned max);

/* Returns false if that is too late, and `done` has been posted. */
bool client_queue_leave(struct client_queue *queue, struct waiter *waiter);

/* For a reload: `regroup` returns each waiter's new group, and the waiters keep their order. */
void client_queue_regroup(struct client_queue *queue,
                          struct upstream_group *(*regroup)(struct waiter *waiter, void *context),
                          void *context);

unsigned client_queue_depth(const struct client_queue *queue);

/* How long the first has waited. */
uint64_t client_queue_longest_ms(struct client_queue *queue);
