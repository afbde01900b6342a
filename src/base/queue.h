/* Bytes in order. It can work in borrowed space, so that only what has to wait is allocated. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A zeroed queue is empty. */
struct queue {
    char *bytes;
    size_t start;
    size_t end;
    size_t capacity;
    bool borrowed;
};

static inline size_t queue_size(const struct queue *queue)
{
    return queue->end - queue->start;
}

/* Makes `space`, with its first `size` bytes, the content of an empty queue until queue_settle. */
void queue_borrow(struct queue *queue, char *space, size_t capacity, size_t size);

/* Gives back borrowed space, and all memory if it is empty. Returns false if bytes were lost. */
bool queue_settle(struct queue *queue);

/* Returns false when out of memory. */
bool queue_append(struct queue *queue, const void *bytes, size_t size);

void queue_clear(struct queue *queue);
