/* A UDP session that takes every datagram of one client at one local address, until it is idle. */
#pragma once

#include "session/udp/session.h"

struct udp_session *udp_flow_find(struct lane_state *lane_state, const struct udp_key *key);

/* For the listener's present endpoint. Returns NULL when the client is refused. */
struct udp_session *udp_flow_open(struct listener *listener, const struct udp_key *key,
                                  size_t route);

/* It stays frozen. Returns NULL on failure. */
struct udp_session *udp_flow_adopt(const struct udp_adoption *adoption);
