/* Finds the session of a datagram by its QUIC connection id, or else by its hello. */
#pragma once

#include "session/udp/session.h"

/* Whether a datagram at this listener could be for a QUIC flow, old or new. */
static inline bool quic_is_expected(const struct listener *listener)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    return listener->quic_flows > 0 || (endpoint && endpoint->config->reads_quic);
}

/* What is not QUIC goes on to udp_deliver_plain. */
void quic_deliver(struct listener *listener, const struct udp_key *key,
                  const struct datagram_run *run);
