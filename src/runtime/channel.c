#include "runtime/channel.h"

#include "base/macros.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct channel {
    struct lane *lane;
    channel_receive *receive;
    void *owner;
    size_t item_size;
    size_t capacity;
    struct task task;

    pthread_mutex_t lock;
    size_t first;
    size_t count;
    bool is_posted; /* the task has yet to begin, and so will find a new item */
    bool closed;
    _Alignas(max_align_t) unsigned char items[];
};

static void *item_at(struct channel *channel, size_t index)
{
    return channel->items + index % channel->capacity * channel->item_size;
}

/* Items keep their places while they are received, so senders need not wait for that. */
static void receive_items(struct task *task)
{
    struct channel *channel = CONTAINER_OF(task, struct channel, task);

    pthread_mutex_lock(&channel->lock);
    size_t first = channel->first;
    size_t count = channel->count;
    channel->is_posted = false;
    pthread_mutex_unlock(&channel->lock);

    for (size_t i = 0; i < count; i++)
        channel->receive(channel->owner, item_at(channel, first + i));

    pthread_mutex_lock(&channel->lock);
    channel->count -= count;
    channel->first = channel->count > 0 ? (first + count) % channel->capacity : 0;
    pthread_mutex_unlock(&channel->lock);
}

int channel_create(struct lane *lane, size_t item_size, size_t capacity, channel_receive *receive,
                   void *owner, struct channel **channel)
{
    struct channel *created = malloc(sizeof *created + item_size * capacity);

    if (!created)
        return -ENOMEM;
    *created = (struct channel){
        .lane = lane,
        .receive = receive,
        .owner = owner,
        .item_size = item_size,
        .capacity = capacity,
        .task.run = receive_items,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    *channel = created;
    return 0;
}

void channel_destroy(struct channel *channel)
{
    if (!channel)
        return;
    pthread_mutex_destroy(&channel->lock);
    free(channel);
}

int channel_send(struct channel *channel, const void *item)
{
    int error = 0;

    pthread_mutex_lock(&channel->lock);
    if (channel->closed)
        error = -EPIPE;
    else if (channel->count == channel->capacity)
        error = -EAGAIN;
    else
        memcpy(item_at(channel, channel->first + channel->count++), item, channel->item_size);
    bool posts = !error && !channel->is_posted;
    channel->is_posted |= posts;
    pthread_mutex_unlock(&channel->lock);

    if (posts)
        lane_post(channel->lane, &channel->task);
    return error;
}

void channel_close(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    channel->closed = true;
    pthread_mutex_unlock(&channel->lock);
}
