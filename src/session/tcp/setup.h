/* Takes an accepted connection to the point where relaying starts. */
#pragma once

#include "server/admission.h"

/* Accepted and admitted, and not yet a session. */
struct connection {
    struct admission admission;
    int fd;
    uint16_t listen_port;
    uint16_t port_offset;
    union ip client;
};

/* On the shard's lane. Takes over the descriptor and the ticket. */
void setup_start(struct lane_state *lane_state, const struct connection *connection);
