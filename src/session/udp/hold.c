#include "session/udp/hold.h"

#include <stdlib.h>
#include <string.h>

enum {
    POLL_MS = 5,
    HELD_BYTES_MAX = 4 << 20, /* as much as the socket's own buffer would take */
};

struct held_run {
    struct list link;
    struct udp_key key;
    struct datagram_run run;
    char bytes[];
};

/* For one group. It keeps the listener open, and a stop waiting, as a session does. */
struct udp_hold {
    struct udp_hold *next;
    struct upstream_group *group; /* counted */
    struct endpoint *endpoint;    /* counted */
    struct listener *listener;

    udp_deliver_fn *deliver;
    struct list runs;
    long size;
    struct timer poll;
};

static void poll_hold(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct udp_hold, poll)->listener;

    timer_start(listener->lane_state->lane, timer, POLL_MS, poll_hold);
    udp_release_held(listener);
}

static struct udp_hold *create(struct listener *listener, struct upstream_group *group,
                               udp_deliver_fn *deliver)
{
    struct udp_hold *hold = malloc(sizeof *hold);

    if (!hold)
        return NULL;
    *hold =
        (struct udp_hold){listener->hold, group_hold(group),
                          endpoint_hold(listener->serving.endpoint), listener, .deliver = deliver};
    listener->hold = hold;
    list_init(&hold->runs);
    listener->udp_sessions++;
    listener->lane_state->load++;
    timer_start(listener->lane_state->lane, &hold->poll, POLL_MS, poll_hold);
    return hold;
}

bool udp_hold(struct listener *listener, struct upstream_group *group, const struct udp_key *key,
              const struct datagram_run *run, udp_deliver_fn *deliver)
{
    long size = (long)(sizeof(struct held_run) + run->size);

    struct udp_hold *hold = listener->hold;

    while (hold && hold->group != group)
        hold = hold->next;
    if (!hold)
        hold = create(listener, group, deliver);

    struct held_run *held =
        hold && hold->size + size <= HELD_BYTES_MAX ? malloc((size_t)size) : NULL;
    if (!held || !share_take(hold->endpoint->core->share, RESOURCE_REQUEST_BYTES, size)) {
        free(held);
        return false;
    }
    *held = (struct held_run){.key = *key, .run = *run};
    held->run.bytes = memcpy(held->bytes, run->bytes, run->size);
    list_insert(&hold->runs, &held->link);
    hold->size += size;
    return true;
}

static void release(struct udp_hold *hold)
{
    struct listener *listener = hold->listener;
    struct lane_state *lane_state = listener->lane_state;

    LIST_EACH (link, &hold->runs) {
        const struct held_run *held = CONTAINER_OF(link, struct held_run, link);
        if (listener->serving.endpoint)
            hold->deliver(listener, &held->key, &held->run);
    }
    udp_tx_flush(lane_state->udp_tx);
    LIST_EACH (link, &hold->runs)
        free(CONTAINER_OF(link, struct held_run, link));
    timer_cancel(lane_state->lane, &hold->poll);
    share_give(hold->endpoint->core->share, RESOURCE_REQUEST_BYTES, hold->size);
    group_release(hold->group);
    endpoint_release(hold->endpoint);
    free(hold);
    listener_drop_udp_session(listener);
    lane_state_unload(lane_state);
}

/* After a reload the datagrams are routed anew, and held again if they must still wait. */
void udp_release_held(struct listener *listener)
{
    const struct endpoint *endpoint = listener->serving.endpoint;
    uint64_t now_ms = lane_now_ms(listener->lane_state->lane);
    struct udp_hold *due = NULL;

    /* While the listener is paused for an upgrade, its sessions are frozen. */
    if (endpoint && !watch_is_active(&listener->watch))
        return;
    for (struct udp_hold **link = &listener->hold, *hold; (hold = *link);) {
        if (hold->endpoint == endpoint && group_awaits_verdict(hold->group, now_ms)) {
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
