#include "base/fair_queue.h"

#include "base/macros.h"

void fair_queue_init(struct fair_queue *queue)
{
    list_init(&queue->owners);
}

void fair_owner_init(struct fair_owner *owner)
{
    list_init(&owner->link);
    list_init(&owner->urgent);
    list_init(&owner->ordinary);
}

void fair_queue_add(struct fair_queue *queue, struct fair_owner *owner, struct list *item,
                    bool urgent)
{
    if (list_is_empty(&owner->link))
        list_insert(&queue->owners, &owner->link);
    list_insert(urgent ? &owner->urgent : &owner->ordinary, item);
}

void fair_queue_remove(struct fair_owner *owner, struct list *item)
{
    list_remove(item);
    if (list_is_empty(&owner->urgent) && list_is_empty(&owner->ordinary))
        list_remove(&owner->link);
}

struct fair_owner *fair_queue_next(struct fair_queue *queue)
{
    struct list *first = queue->owners.next;

    if (list_is_empty(&queue->owners))
        return NULL;
    list_remove(first);
    list_insert(&queue->owners, first);
    return CONTAINER_OF(first, struct fair_owner, link);
}

struct list *fair_owner_take(struct fair_owner *owner)
{
    struct list *item = list_is_empty(&owner->urgent) ? owner->ordinary.next : owner->urgent.next;

    fair_queue_remove(owner, item);
    return item;
}
