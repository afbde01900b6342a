#include "upstream/client_queue.h"

#include "base/macros.h"
#include "runtime/clock.h"

#include <stdlib.h>
#include <sys/param.h>

/* Its lock is taken before that of a group, and never while an upstream's is held. */
struct client_queue {
    atomic_uint references;
    atomic_uint depth;
    pthread_mutex_t lock;
    struct list waiters;
    unsigned pass;
};

struct client_queue *client_queue_create(void)
{
    struct client_queue *queue = malloc(sizeof *queue);

    if (queue) {
        *queue = (struct client_queue){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
        list_init(&queue->waiters);
    }
    return queue;
}

struct client_queue *client_queue_hold(struct client_queue *queue)
{
    queue->references++;
    return queue;
}

void client_queue_release(struct client_queue *queue)
{
    if (!queue || --queue->references > 0)
        return;
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static void remove_waiter(struct client_queue *queue, struct waiter *waiter)
{
    list_remove(&waiter->link);
    group_waiters(waiter->group)->count--;
    queue->depth--;
}

/* Returns whether it must go on waiting. */
static bool offer(struct client_queue *queue, struct waiter *waiter, uint64_t now_ms)
{
    waiter->request.settings = group_settings(waiter->group);
    waiter->request.now_ms = now_ms;
    waiter->chosen = group_choose(waiter->group, &waiter->request, &waiter->tried);
    if (!waiter->chosen && waiter->tried.may_wait)
        return true;
    remove_waiter(queue, waiter);
    lane_post(waiter->lane, &waiter->done);
    return false;
}

static bool has_tried_any(const struct tried *tried)
{
    for (size_t i = 0; i < ARRAY_LENGTH(tried->bits); i++)
        if (tried->bits[i])
            return true;
    return false;
}

/* The pass ends when all that are left belong to groups that have no upstream to give. */
static void serve_and_unlock(struct client_queue *queue)
{
    uint64_t now_ms = clock_now_ms();
    unsigned blocked = 0;

    queue->pass++;
    LIST_EACH (link, &queue->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        struct group_waiters *others = group_waiters(waiter->group);

        if (blocked >= queue->depth)
            break;
        /* One that has been through some upstreams says nothing about those for the others. */
        if (others->blocked_in != queue->pass && offer(queue, waiter, now_ms) &&
            !has_tried_any(&waiter->tried)) {
            others->blocked_in = queue->pass;
            blocked += others->count;
        }
    }
    pthread_mutex_unlock(&queue->lock);
}

void client_queue_serve(struct client_queue *queue)
{
    if (!queue || queue->depth == 0)
        return;
    pthread_mutex_lock(&queue->lock);
    serve_and_unlock(queue);
}

bool client_queue_join(struct client_queue *queue, struct waiter *waiter, unsigned max)
{
    pthread_mutex_lock(&queue->lock);
    bool has_room = group_waiters(waiter->group)->count < max;
    if (has_room) {
        struct list *place = &queue->waiters;
        while (place->previous != &queue->waiters &&
               CONTAINER_OF(place->previous, struct waiter, link)->ticket > waiter->ticket)
            place = place->previous;
        list_insert(place, &waiter->link);
        group_waiters(waiter->group)->count++;
        queue->depth++;
    }
    serve_and_unlock(queue);
    return has_room;
}

bool client_queue_leave(struct client_queue *queue, struct waiter *waiter)
{
    pthread_mutex_lock(&queue->lock);
    bool was_waiting = !list_is_empty(&waiter->link);
    if (was_waiting)
        remove_waiter(queue, waiter);
    pthread_mutex_unlock(&queue->lock);
    return was_waiting;
}

void client_queue_regroup(struct client_queue *queue,
                          struct upstream_group *(*regroup)(struct waiter *waiter, void *context),
                          void *context)
{
    pthread_mutex_lock(&queue->lock);
    LIST_EACH (link, &queue->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);

        group_waiters(waiter->group)->count--;
        waiter->group = regroup(waiter, context);
        waiter->tried = (struct tried){0};
        group_waiters(waiter->group)->count++;
    }
    serve_and_unlock(queue);
}

unsigned client_queue_depth(const struct client_queue *queue)
{
    return queue->depth;
}

uint64_t client_queue_longest_ms(struct client_queue *queue)
{
    uint64_t now_ms = clock_now_ms();
    uint64_t since_ms = now_ms;

    pthread_mutex_lock(&queue->lock);
    if (queue->depth > 0)
        since_ms = CONTAINER_OF(queue->waiters.next, struct waiter, link)->since_ms;
    pthread_mutex_unlock(&queue->lock);
    return now_ms - MIN(since_ms, now_ms);
}
