/*
 * With `replies = 0` nothing is kept for a client. Each datagram is balanced by itself, and those
 * for one address share a socket, so that they can be batched and segmented. With `transparent`
 * only those from one client address do.
 */
#pragma once

#include "session/udp/session.h"

/* For one datagram at the listener's present endpoint. Returns false when that is refused. */
bool one_way_send(struct listener *listener, const struct udp_key *key, size_t route,
                  struct datagram_run datagram);

/* For struct session_handlers. */
void one_way_close_all(struct lane_state *lane_state);
