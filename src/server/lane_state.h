/* The part of a server that lives on one lane. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "net/pipe_pool.h"
#include "net/socket_pool.h"
#include "net/udp/rx.h"
#include "net/udp/tx.h"
#include "runtime/channel.h"
#include "server/shared.h"

struct server;

enum {
    LANE_BUFFER_BYTES = 64 << 10
};

/* Only its lane uses it, apart from the first seven fields. */
struct lane_state {
    struct server *server;
    struct server_shared *shared;
    struct lane *lane;
    unsigned index;
    struct eviction_request eviction;
    struct channel *accepted; /* connections accepted on another lane */
    atomic_uint load;         /* sessions, those on their way here included */

    struct list sessions; /* oldest first */
    struct list iterators;
    bool draining;

    unsigned next_lane; /* where the search for the least loaded begins */
    struct pipe_pool pipes;
    struct socket_pool tcp_sockets;
    uint64_t small_message_ms; /* when it last relayed one */

    /* For UDP; the batches are made along with the first UDP listener. */
    struct table udp_sessions;
    struct udp_rx *udp_rx;
    struct udp_tx *udp_tx;
    struct task flush;
    bool flush_deferred;
    struct socket_pool udp_sockets;
    struct list finished_exchanges; /* their last replies are still in the batch */
    struct task close_exchanges;
    struct table one_way_sockets;
    struct table quic_flows;         /* the newest of each client */
    struct quic_cipher *quic_cipher; /* these two are made for the first QUIC hello */
    struct partial_hellos *partial_hellos;

    char buffer[LANE_BUFFER_BYTES]; /* a copying flow's bytes, between its read and its write */
};

/* Returns NULL when out of memory or of randomness. */
struct lane_state *lane_state_create(struct server *server, struct lane *lane, unsigned index);
void lane_state_destroy(struct lane_state *lane_state);

/* Makes the batches if they are missing. On lane 0, outside the `apply` pass. Returns 0 or -ENOMEM.
 */
int lane_state_enable_udp(struct lane_state *lane_state);

/* As udp_rx_receive. What all sockets of a turn receive is sent together at its end. */
int lane_state_receive(struct lane_state *lane_state, int fd, struct udp_rx_hint *rx_hint,
                       const struct udp_message **messages);

/* The session lane with the fewest sessions, and `asking` among equals. `shunned` may be NULL. */
struct lane_state *lane_state_least_loaded(struct lane_state *asking,
                                           const struct lane_state *shunned);

/* On its lane: takes one from `load`, which may let a stop go on. */
void lane_state_unload(struct lane_state *lane_state);
