#include "base/queue.h"

#include <stdlib.h>
#include <string.h>

void queue_clear(struct queue *queue)
{
    if (!queue->borrowed)
        free(queue->bytes);
    *queue = (struct queue){0};
}

void queue_borrow(struct queue *queue, char *space, size_t capacity, size_t size)
{
    queue_clear(queue);
    *queue = (struct queue){.bytes = space, .end = size, .capacity = capacity, .borrowed = true};
}

static bool move_to_heap(struct queue *queue, size_t capacity)
{
    struct queue moved = {
        .bytes = malloc(capacity), .end = queue_size(queue), .capacity = capacity};

    if (!moved.bytes)
        return false;
    if (moved.end > 0)
        memcpy(moved.bytes, queue->bytes + queue->start, moved.end);
    queue_clear(queue);
    *queue = moved;
    return true;
}

bool queue_settle(struct queue *queue)
{
    size_t size = queue_size(queue);

    if (size > 0 && (!queue->borrowed || move_to_heap(queue, size)))
        return true;
    queue_clear(queue);
    return size == 0;
}

bool queue_append(struct queue *queue, const void *bytes, size_t size)
{
    if (size == 0)
        return true;
    if (size > queue->capacity - queue->end && !move_to_heap(queue, 2 * queue_size(queue) + size))
        return false;
    memcpy(queue->bytes + queue->end, bytes, size);
    queue->end += size;
    return true;
}
