/*
 * Items that wait for something scarce. Their owners take turns, so an owner with many items delays
 * another owner by one item at most. It has no lock, and allocates nothing.
 */
#pragma once

#include "base/list.h"

/* The items of one owner, in order. It belongs to one queue, and must outlast its items. */
struct fair_owner {
    struct list link; /* in the queue, while it has items */
    struct list urgent;
    struct list ordinary;
};

struct fair_queue {
    struct list owners; /* by whose turn comes first */
};

void fair_queue_init(struct fair_queue *queue);
void fair_owner_init(struct fair_owner *owner);

/* An urgent item goes ahead of the ordinary items of its own owner. */
void fair_queue_add(struct fair_queue *queue, struct fair_owner *owner, struct list *item,
                    bool urgent);
void fair_queue_remove(struct fair_owner *owner, struct list *item);

/* The owner whose turn it is, which then goes last; or NULL when nothing waits. */
struct fair_owner *fair_queue_next(struct fair_queue *queue);

/* Removes and returns the first item of an owner that has one. */
struct list *fair_owner_take(struct fair_owner *owner);
