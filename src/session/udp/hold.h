/* Datagrams that would start a session wait here while the upstreams await their first check. */
#pragma once

#include "session/udp/session.h"

typedef void udp_deliver_fn(struct listener *listener, const struct udp_key *key,
                            const struct datagram_run *run);

/* Gives a copy to `deliver` once the group has a verdict. Returns false if there is no room. */
bool udp_hold(struct listener *listener, struct upstream_group *group, const struct udp_key *key,
              const struct datagram_run *run, udp_deliver_fn *deliver);

/* Delivers what the listener holds, unless that must still wait. */
void udp_release_held(struct listener *listener);
