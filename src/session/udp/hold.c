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

/* It keeps the listener open, and a stop waiting, as a session does. */
struct udp_hold {
    struct listener *listener;
    struct share *share; /* counted */
    udp_deliver_fn *deliver;
    struct list runs;
    long size;
    struct timer poll;
};

bool udp_must_hold(const struct listener *listener)
{
    struct upstream_group *group = endpoint_udp_group(listener->serving.endpoint);

    return group && group_awaits_verdict(group, lane_now_ms(listener->lane_state->lane));
}

static void poll_hold(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct udp_hold, poll)->listener;

    timer_start(listener->lane_state->lane, timer, POLL_MS, poll_hold);
    udp_release_held(listener);
}

static struct udp_hold *create(struct listener *listener, udp_deliver_fn *deliver)
{
    struct udp_hold *hold = malloc(sizeof *hold);

    if (!hold)
        return NULL;
    *hold = (struct udp_hold){listener, share_hold(listener->serving.endpoint->core->share),
                              .deliver = deliver};
    list_init(&hold->runs);
    listener->udp_sessions++;
    listener->lane_state->load++;
    timer_start(listener->lane_state->lane, &hold->poll, POLL_MS, poll_hold);
    return hold;
}

bool udp_hold(struct listener *listener, const struct udp_key *key, const struct datagram_run *run,
              udp_deliver_fn *deliver)
{
    long size = (long)(sizeof(struct held_run) + run->size);

    if (!listener->hold)
        listener->hold = create(listener, deliver);

    struct udp_hold *hold = listener->hold;
    struct held_run *held =
        hold && hold->size + size <= HELD_BYTES_MAX ? malloc((size_t)size) : NULL;
    if (!held || !share_take(hold->share, RESOURCE_REQUEST_BYTES, size)) {
        free(held);
        return false;
    }
    *held = (struct held_run){.key = *key, .run = *run};
    held->run.bytes = memcpy(held->bytes, run->bytes, run->size);
    list_insert(&hold->runs, &held->link);
    hold->size += size;
    return true;
}

void udp_release_held(struct listener *listener)
{
    struct udp_hold *hold = listener->hold;
    struct lane_state *lane_state = listener->lane_state;

    /* While the listener is paused for an upgrade, its sessions are frozen. */
    if (listener->serving.endpoint &&
        (!watch_is_active(&listener->watch) || udp_must_hold(listener)))
        return;
    listener->hold = NULL;
    LIST_EACH (link, &hold->runs) {
        const struct held_run *held = CONTAINER_OF(link, struct held_run, link);
        if (listener->serving.endpoint)
            hold->deliver(listener, &held->key, &held->run);
    }
    udp_tx_flush(lane_state->udp_tx);
    LIST_EACH (link, &hold->runs)
        free(CONTAINER_OF(link, struct held_run, link));
    timer_cancel(lane_state->lane, &hold->poll);
    share_give(hold->share, RESOURCE_REQUEST_BYTES, hold->size);
    share_release(hold->share);
    free(hold);
    listener_drop_udp_session(listener);
    lane_state_unload(lane_state);
}
