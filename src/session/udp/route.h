/* The route of a UDP client, and of its session after a reload. */
#pragma once

#include "session/udp/session.h"

/* By a client's first datagram, at the listener's present endpoint. ROUTE_NONE for echo. */
size_t udp_choose_route(const struct listener *listener, const struct udp_key *key,
                        const struct datagram_run *datagram);

/* The same for QUIC. While `hello` is NULL, the result may be ROUTE_UNSETTLED. */
size_t udp_choose_quic_route(const struct listener *listener, const struct udp_key *key,
                             const struct datagram_run *datagram, const struct client_hello *hello);

/* Both take ROUTE_NONE. A route with `replies` has no flows. */
bool udp_route_has_flows(const struct listener *listener, size_t route);
bool udp_route_awaits_check(const struct listener *listener, size_t route);

/* The session's route in the endpoint that is now in force, or ROUTE_NONE. */
size_t udp_session_route(const struct udp_session *udp);

/* The group of that route, or NULL. */
struct upstream_group *udp_session_group(const struct udp_session *udp);
