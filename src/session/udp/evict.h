/* Which UDP session gives way to a new client. */
#pragma once

#include "session/udp/session.h"

enum {
    UDP_STEADY_FROM_MS = 1000
};

/* Puts it at the end of the queue of that rank, or with RANK_COUNT in none. */
void udp_rank_set(struct udp_session *udp, enum udp_rank rank);

/* After a datagram from that side has passed. */
void udp_rank_traffic(struct udp_session *udp, enum side side);

/* For struct session_handlers. */
bool udp_evict(struct eviction_queue *queue, long large);
