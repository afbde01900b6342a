/*
 * Hands established flows to the kernel, and keeps their books while it carries them. The sockets
 * stay open, so a flow that is taken back simply goes on in user space.
 */
#pragma once

#include "session/udp/session.h"

/* After a flow of an endpoint with `offload` has passed on a datagram from its client. */
void udp_offload_consider(struct udp_session *udp);

/* The rest is for a flow whose `offload` is set. */

/* User space has received these datagrams of it. */
void udp_offload_note(struct udp_session *udp, enum side side, const struct datagram_run *run);

/* Brings its counters, its time of activity and its rank up to date. */
void udp_offload_collect(struct udp_session *udp);

/* Takes it back from the kernel, and forgets about it. Its next datagram may begin anew. */
void udp_offload_end(struct udp_session *udp);

bool udp_offload_is_active(const struct udp_session *udp);
