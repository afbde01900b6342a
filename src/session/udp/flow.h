/* A UDP session that takes every datagram of one client at one local address, until it is idle. */
#pragma once

#include "session/udp/session.h"

struct udp_session *udp_flow_find(struct lane_state *lane_state, const struct udp_key *key);

/* For the listener's present endpoint. Returns NULL when the client is refused. */
struct udp_session *udp_flow_open(struct listener *listener, const struct udp_key *key,
                                  size_t route);

/* As udp_session_pass for what the client has sent, which may be the flow's first. */
void udp_flow_pass(struct udp_session *udp, const struct datagram_run *run);

typedef void udp_inspect_fn(struct udp_session *udp, const struct datagram_run *run);

/* When the upstream socket is ready. `inspect` sees each run first, unless it is NULL. */
void udp_flow_relay_replies(struct udp_session *udp, uint32_t events, udp_inspect_fn *inspect);

/* It stays frozen. Returns NULL on failure. */
struct udp_session *udp_flow_adopt(const struct udp_adoption *adoption);
