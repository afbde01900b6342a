/*
 * QUIC hellos that have not all come yet, with their datagrams. Anyone can forge them, so each lane
 * bounds their number, their bytes, their age and the rate at which it decrypts, and gives each
 * endpoint a fair share.
 */
#pragma once

#include "session/udp/hold.h"

struct partial_hello;

/* Before a datagram is decrypted or answered. Returns false, and counts it, if it is to be dropped.
 */
bool partial_hellos_admit(struct listener *listener, const struct udp_key *key,
                          const struct datagram_run *datagram);

/*
 * After that: the hello of this client and id, which may be new. Returns NULL when out of memory.
 * Each call is followed by partial_hello_keep or partial_hello_finish.
 */
struct partial_hello *partial_hello_get(struct listener *listener, const struct udp_key *key,
                                        const struct quic_id *id);

/* As crypto_stream_add. */
int partial_hello_read(struct partial_hello *partial, const struct datagram_run *datagram,
                       struct client_hello *hello);

/* Holds a copy of the datagram, if there is room. With NULL, the hello stays as it was. */
void partial_hello_keep(struct partial_hello *partial, const struct datagram_run *datagram);

/* Its struct held_run, in the order in which they came. */
const struct list *partial_hello_datagrams(const struct partial_hello *partial);

/*
 * Sends whatever has been queued of its datagrams, and frees it. While its route waits for a first
 * check, the hello stays without them, so that later datagrams find the route and wait behind them.
 */
void partial_hello_finish(struct partial_hello *partial, bool route_waits);

/* Visits every datagram that the lane holds. */
void partial_hellos_visit(struct lane_state *lane_state, udp_held_fn *visit, void *context);
