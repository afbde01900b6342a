/* Finds the session of each datagram that comes to a listener. */
#pragma once

#include "session/udp/session.h"

/* Relays one batch of what waits on the listener, starting sessions as needed. */
void udp_serve(struct listener *listener);

/* Each of these takes care of the datagrams. Their bytes must last until the batch is sent. */
void udp_deliver(struct listener *listener, const struct udp_key *key, bool to_group,
                 const struct datagram_run *run);

/* The same without a look at QUIC. */
void udp_deliver_plain(struct listener *listener, const struct udp_key *key, bool to_group,
                       const struct datagram_run *run);

/* For one datagram. Takes ROUTE_NONE. If the route has flows, the client must have none yet. */
void udp_deliver_to_route(struct listener *listener, const struct udp_key *key, size_t route,
                          const struct datagram_run *datagram);

/* Delivers a copy once the upstreams of the route have had their first check. */
void udp_wait_for_check(struct listener *listener, const struct udp_key *key, size_t route,
                        const struct datagram_run *run);

/* For what belongs to no session. */
void udp_count_drops(struct listener *listener, enum drop_reason reason, size_t count);
