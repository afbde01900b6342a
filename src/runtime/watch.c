/*
 * The kernel is given a slot number and its generation, never a pointer. An event can outlive its
 * watch: it may be fetched already, or another process may still hold the socket that was closed.
 */
#include "runtime/watch.h"

#include "runtime/internal.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct watch_slot {
    struct watch *watch;
    uint32_t generation;
    uint32_t next_free;
};

static int grow_slots(struct lane *lane)
{
    uint32_t first_new = lane->slots ? lane->slot_capacity : LANE_FIRST_SLOT;
    uint32_t capacity = first_new + first_new / 2 + 64;
    struct watch_slot *slots = reallocarray(lane->slots, capacity, sizeof *slots);

    if (!slots)
        return -ENOMEM;
    for (uint32_t i = first_new; i < capacity; i++)
        slots[i] = (struct watch_slot){.next_free = i + 1 < capacity ? i + 1 : 0};
    lane->slots = slots;
    lane->slot_capacity = capacity;
    lane->free_slot = first_new;
    return 0;
}

static uint64_t key_of(const struct lane *lane, uint32_t slot)
{
    return (uint64_t)lane->slots[slot].generation << 32 | slot;
}

static int control(struct lane *lane, int operation, int fd, uint32_t slot, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.u64 = key_of(lane, slot)};

    assert(lane_is_current(lane));
    return epoll_ctl(lane->epoll_fd, operation, fd, &event) < 0 ? -errno : 0;
}

int watch_start(struct lane *lane, struct watch *watch, uint32_t events, watch_ready *ready)
{
    assert(!watch_is_active(watch));
    int error = lane->free_slot ? 0 : grow_slots(lane);
    if (!error)
        error = control(lane, EPOLL_CTL_ADD, watch->fd, lane->free_slot, events);
    if (error)
        return error;

    watch->slot = lane->free_slot;
    lane->free_slot = lane->slots[watch->slot].next_free;
    lane->watch_count++;
    watch_moved(lane, watch, ready);
    return 0;
}

int watch_rearm(struct lane *lane, struct watch *watch, uint32_t events)
{
    return control(lane, EPOLL_CTL_MOD, watch->fd, watch->slot, events);
}

void watch_moved(struct lane *lane, struct watch *watch, watch_ready *ready)
{
    watch->ready = ready;
    lane->slots[watch->slot].watch = watch;
}

void watch_drop_fetched(struct lane *lane, const struct watch *watch)
{
    uint64_t key = key_of(lane, watch->slot);

    for (int i = 0; lane->batch && i < lane->batch->count; i++)
        if (lane->batch->events[i].data.u64 == key)
            lane->batch->events[i].data.u64 -= 1ULL << 32; /* a generation that has passed */
}

static void free_slot(struct lane *lane, struct watch *watch)
{
    struct watch_slot *slot = &lane->slots[watch->slot];

    assert(lane_is_current(lane));
    slot->generation++;
    slot->next_free = lane->free_slot;
    lane->free_slot = watch->slot;
    lane->watch_count--;
    watch->slot = 0;
}

void watch_stop(struct lane *lane, struct watch *watch)
{
    if (!watch_is_active(watch))
        return;
    control(lane, EPOLL_CTL_DEL, watch->fd, watch->slot, 0);
    free_slot(lane, watch);
}

void watch_close(struct lane *lane, struct watch *watch)
{
    if (watch_is_active(watch))
        free_slot(lane, watch);
    if (watch->fd >= 0)
        close(watch->fd);
    watch->fd = -1;
}

void watch_deliver(struct lane *lane, uint64_t key, uint32_t events)
{
    const struct watch_slot *slot = &lane->slots[(uint32_t)key];

    if (slot->generation == key >> 32)
        slot->watch->ready(slot->watch, events);
}
