/* Datagrams that would start a session wait here while the upstreams await their first check. */
#pragma once

#include "session/udp/session.h"

/* A copy of what a client has sent. */
struct held_run {
    struct list link;
    struct udp_key key;
    struct datagram_run run;
    char bytes[];
};

typedef void udp_held_fn(void *context, const struct listener *listener,
                         const struct held_run *held);

/* The caller frees it. Returns NULL when out of memory. */
struct held_run *held_run_create(const struct udp_key *key, const struct datagram_run *run);

/* Delivers a copy once the group has a verdict. Returns false if there is no room. */
bool udp_hold(struct listener *listener, struct upstream_group *group, const struct udp_key *key,
              const struct datagram_run *run);

/* For what another process held: delivers a copy once the listener is served. False without memory.
 */
bool udp_hold_adopt(struct listener *listener, const struct udp_key *key,
                    const struct datagram_run *run);

/* Delivers what the listener holds, unless that must still wait. */
void udp_release_held(struct listener *listener);

void udp_hold_visit(const struct listener *listener, udp_held_fn *visit, void *context);
