/*
 * Collects datagrams and sends them with the fewest calls: one sendmmsg for each socket, and one
 * UDP_SEGMENT message for each run of equal sizes to a peer. On a path, order and boundaries hold.
 */
#pragma once

#include "net/datagram.h"

/* One peer, as reached through one socket. */
struct path {
    int fd;
    uint16_t refused_segment; /* the route does not segment this size or more; 0 if none known */
    uint16_t prefix_size;
    const char *prefix;   /* goes in front of every datagram */
    const union ip *to;   /* NULL on a connected socket */
    const union ip *from; /* NULL for the socket's own address */
    /* Reports a negative errno and the datagrams it cost. It must leave the outbox alone. */
    void (*failed)(struct path *path, int error, size_t dropped);
};

struct outbox;

/* Returns NULL when out of memory. */
struct outbox *outbox_create(void);
void outbox_destroy(struct outbox *outbox);

/* The path and the bytes must last until the flush, which a full outbox does by itself. */
void outbox_add(struct outbox *outbox, struct path *path, const struct datagram_run *run);

/* Never waits: what a full socket does not take is dropped, and reported to its path. */
void outbox_flush(struct outbox *outbox);
