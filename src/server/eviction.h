/*
 * When descriptors or local ports run short, UDP sessions give way to new clients. This finds the
 * endpoint that holds the most, and has the lane that holds them evict some.
 */
#pragma once

#include "base/list.h"
#include "net/udp/ports.h"
#include "runtime/lane.h"

#include <pthread.h>

struct lane_state;
struct server_shared;

enum __attribute__((packed)) udp_rank {
    /* One-shot flows, whose client has sent once. */
    RANK_UNANSWERED,
    RANK_ANSWERED,
    RANK_BRIEF, /* its client has sent again, but only in its first second */
    RANK_STEADY,
    RANK_COUNT
};

/* What one endpoint has of the QUIC hellos that a lane holds and decrypts. For that lane. */
struct hello_account {
    struct list hellos; /* oldest first */
    unsigned count;
    size_t bytes;
    uint64_t window_ms; /* the lane's, in which `work` was done */
    size_t work;
};

/* The UDP sessions of one endpoint on one lane. Other lanes only read the counts. */
struct eviction_queue {
    struct list link; /* among the candidates, while `listed` */
    atomic_bool listed;
    struct lane_state *lane_state;
    const struct udp_holdings *holdings;
    struct list sessions[RANK_COUNT]; /* oldest first */
    atomic_uint counts[RANK_COUNT];
    atomic_uint_fast64_t spared_until_ms; /* it had nothing to evict just now */
    struct hello_account hello_account;
};

/* What an endpoint's UDP sessions hold. It goes with the name, and so outlives reloads. Counted. */
struct udp_holdings {
    atomic_uint references;
    struct server_shared *shared;
    struct port_pool *ports; /* NULL for echo, which holds neither ports nor descriptors */
    struct share *share;     /* of those ports */
    atomic_bool told_of_evictions;
    _Atomic(struct eviction_queue *) queues[]; /* by lane; made on first use */
};

struct eviction_candidates {
    pthread_mutex_t lock;
    struct list queues;
    atomic_uint requests; /* that wait for their lanes */
};

/* Other lanes ask a lane for evictions through this. Starts zeroed. */
struct eviction_request {
    struct task task;
    atomic_bool posted;
    _Atomic(const struct port_pool *) ports;
};

/* Both return NULL when out of memory. */
struct udp_holdings *udp_holdings_create(struct server_shared *shared, struct port_pool *ports);
struct eviction_queue *udp_holdings_queue(struct udp_holdings *holdings,
                                          struct lane_state *lane_state);
struct udp_holdings *udp_holdings_hold(struct udp_holdings *holdings);
void udp_holdings_release(struct udp_holdings *holdings); /* takes NULL */

/* On the queue's lane. */
void eviction_queue_add(struct eviction_queue *queue, enum udp_rank rank, struct list *link);
void eviction_queue_remove(struct eviction_queue *queue, enum udp_rank rank, struct list *link);

/* Before a session takes descriptors, or with `ports` one of those: evicts if few are left. */
void eviction_make_room(struct lane_state *here, const struct port_pool *ports);

/* For a UDP client that would be refused: evicts any one-shot flow of its own endpoint. */
bool eviction_replace(struct lane_state *here, const struct udp_holdings *holdings);

/* Whether descriptors are short, or else these ports, and another lane is about to free some. */
bool eviction_is_awaited(const struct server_shared *shared, const struct port_pool *ports);
