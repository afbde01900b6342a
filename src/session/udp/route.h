/* The route of a UDP client, and of its session after a reload. */
#pragma once

#include "session/udp/session.h"

/* By a client's first datagram, at the listener's present endpoint. ROUTE_NONE for echo. */
size_t udp_choose_route(const struct listener *listener, const struct udp_key *key,
                        const struct datagram_run *datagram);

/* The session's route in the endpoint that is now in force, or ROUTE_NONE. */
size_t udp_session_route(const struct udp_session *udp);

/* The group of that route, or NULL. */
struct upstream_group *udp_session_group(const struct udp_session *udp);
