/*
 * Collects datagrams and sends them with the fewest calls: one sendmmsg for each socket, and one
 * UDP_SEGMENT message for each run of equal sizes and marks to a peer. On a path, order and
 * boundaries hold.
 */
#pragma once

#include "net/proxy_protocol.h"
#include "net/udp/datagram.h"

/* One peer, as reached through one socket. */
struct udp_path {
    int fd;
    uint16_t refused_segment; /* the route does not segment this size or more; 0 if none known */

    const union ip *to;   /* NULL on a connected socket */
    const union ip *from; /* NULL for the socket's own address */
    /* Reports a negative errno and the datagrams it cost. It must leave the batch alone. */
    void (*failed)(struct udp_path *path, int error, size_t dropped);
};

struct udp_tx;

/* Returns NULL when out of memory. */
struct udp_tx *udp_tx_create(void);
void udp_tx_destroy(struct udp_tx *udp_tx);

/*
 * The path and the bytes must last until the flush, which a full batch does by itself. Unless it is
 * NULL, `header` goes in front of every datagram, as version 2.
 */
void udp_tx_add(struct udp_tx *udp_tx, struct udp_path *path, const struct datagram_run *run,
                const struct proxy_header *header);

/* Flushes if anything waits for the path, which may then go away. */
void udp_tx_finish_path(struct udp_tx *udp_tx, const struct udp_path *path);

/* Never waits: what a full socket does not take is dropped, and reported to its path. */
void udp_tx_flush(struct udp_tx *udp_tx);
