/* A bounded, closable queue of fixed-size items, from any thread into one lane. */
#pragma once

#include "runtime/lane.h"

#include <stddef.h>

struct channel;

/* Runs on the lane, for each item in order. The item is valid until it returns. */
typedef void channel_receive(void *owner, void *item);

/* Returns 0 or a negative errno. */
int channel_create(struct lane *lane, size_t item_size, size_t capacity, channel_receive *receive,
                   void *owner, struct channel **channel);

/* Once every item was received, and no thread can send. Takes NULL. */
void channel_destroy(struct channel *channel);

/*
 * Copies the item and never waits. A task that is posted to the lane once every send has returned
 * runs after the items are received. Returns 0, -EAGAIN when full or -EPIPE when closed.
 */
int channel_send(struct channel *channel, const void *item);

/* From any thread. Items that were sent before are still received. */
void channel_close(struct channel *channel);
