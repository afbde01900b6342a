#include "session/udp/hold.h"

#include "session/udp/dispatch.h"

#include <stdlib.h>
#include <string.h>

enum {
    POLL_MS = 5,
    HELD_BYTES_MAX = 4 << 20, /* as much as the socket's own buffer would take */
};

/* For one group, or for what another process held. */
struct udp_hold {
    struct udp_hold *next;
    struct upstream_group *group; /* counted; NULL for the latter, as is the next */
    struct endpoint *endpoint;    /* counted */
    struct listener *listener;

    struct list runs;
    long size;
    struct timer poll;
};

struct held_run *held_run_create(const struct udp_key *key, const struct datagram_run *run)
{
    struct held_run *held = malloc(sizeof *held + run->size);

    if (held) {
        *held = (struct held_run){.key = *key, .run = *run};
        held->run.bytes = memcpy(held->bytes, run->bytes, run->size);
    }
    return held;
}

static void poll_hold(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct udp_hold, poll)->listener;

    timer_start(listener->lane_state->lane, timer, POLL_MS, poll_hold);
    udp_release_held(listener);
}

static struct udp_hold *find_or_create(struct listener *listener, struct upstream_group *group)
{
    struct udp_hold *hold = listener->hold;

    while (hold && hold->group != group)
        hold = hold->next;
    if (hold || !(hold = malloc(sizeof *hold)))
        return hold;
    *hold = (struct udp_hold){.next = listener->hold, .listener = listener};
    if (group) {
        hold->group = group_hold(group);
        hold->endpoint = endpoint_hold(listener->serving.endpoint);
    }
    listener->hold = hold;
    list_init(&hold->runs);
    listener_begin_hold(listener);
    timer_start(listener->lane_state->lane, &hold->poll, POLL_MS, poll_hold);
    return hold;
}

bool udp_hold(struct listener *listener, struct upstream_group *group, const struct udp_key *key,
              const struct datagram_run *run)
{
    long size = (long)(sizeof(struct held_run) + run->size);
    struct udp_hold *hold = find_or_create(listener, group);

    struct held_run *held =
        hold && hold->size + size <= HELD_BYTES_MAX ? held_run_create(key, run) : NULL;
    if (!held || !share_take(hold->endpoint->core->share, RESOURCE_REQUEST_BYTES, size)) {
        free(held);
        return false;
    }
    list_insert(&hold->runs, &held->link);
    hold->size += size;
    return true;
}

bool udp_hold_adopt(struct listener *listener, const struct udp_key *key,
                    const struct datagram_run *run)
{
    struct udp_hold *hold = find_or_create(listener, NULL);
    struct held_run *held = hold ? held_run_create(key, run) : NULL;

    if (held)
        list_insert(&hold->runs, &held->link);
    return held;
}

static void release(struct udp_hold *hold)
{
    struct listener *listener = hold->listener;
    struct lane_state *lane_state = listener->lane_state;

    LIST_EACH (link, &hold->runs) {
        const struct held_run *held = CONTAINER_OF(link, struct held_run, link);
        if (listener->serving.endpoint)
            udp_deliver(listener, &held->key, false, &held->run);
    }
    udp_tx_flush(lane_state->udp_tx);
    LIST_EACH (link, &hold->runs)
        free(CONTAINER_OF(link, struct held_run, link));
    timer_cancel(lane_state->lane, &hold->poll);
    if (hold->endpoint)
        share_give(hold->endpoint->core->share, RESOURCE_REQUEST_BYTES, hold->size);
    group_release(hold->group);
    endpoint_release(hold->endpoint);
    free(hold);
    listener_end_hold(listener);
}

static bool must_wait(const struct udp_hold *hold)
{
    const struct listener *listener = hold->listener;

    if (!hold->group)
        return !listener->was_applied;
    return hold->endpoint == listener->serving.endpoint &&
           group_awaits_verdict(hold->group, lane_now_ms(listener->lane_state->lane));
}

/* After a reload the datagrams are routed anew, and held again if they must still wait. */
void udp_release_held(struct listener *listener)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    struct udp_hold *due = NULL;

    /* While the listener is paused for an upgrade, its sessions are frozen. */
    if (endpoint && !watch_is_active(&listener->watch))
        return;
    for (struct udp_hold **link = &listener->hold, *hold; (hold = *link);) {
        if (must_wait(hold)) {
            link = &hold->next;
        } else {
            *link = hold->next;
            hold->next = due;
            due = hold;
        }
    }
    for (struct udp_hold *next; due; due = next) {
        next = due->next;
        release(due);
    }
}

void udp_hold_visit(const struct listener *listener, udp_held_fn *visit, void *context)
{
    for (const struct udp_hold *hold = listener->hold; hold; hold = hold->next)
        LIST_EACH (link, &hold->runs)
            visit(context, listener, CONTAINER_OF(link, struct held_run, link));
}
