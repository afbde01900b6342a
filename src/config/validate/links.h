/* The upstreams that are sockets of the same configuration. */
#pragma once

#include "config/validate/sockets.h"

/* A sender is one protocol of one draft, numbered 2 * the draft's index + udp. */
struct link {
    size_t sender;
    const struct upstream_config *upstream;
    struct socket_run run; /* never empty */
};

/* Starts zeroed. The owner frees `items`. */
struct links {
    struct link *items; /* by sender, with each one's single ports before its ranges */
    size_t count;
};

/* Of a sender's upstreams that lead to the same sockets alike, only the first gets a link. */
void links_fill(struct links *links, struct reader *reader, const struct socket_table *table);

/* Finds who forwards what the socket receives. Returns false if nobody does. */
bool links_sender_of(const struct reader *reader, const struct bound_socket *socket,
                     size_t *sender);
