/*
 * With `replies`, each datagram is a session of its own. It leaves from a fresh port, and is over
 * when it has had its replies.
 */
#pragma once

#include "session/udp/session.h"

/* What an exchange has beyond a flow. */
struct exchange_progress {
    unsigned replies_left;
    uint16_t port_offset;
    bool has_request; /* it is kept, for another upstream */
    struct datagram_run request;
};

extern const struct session_kind exchange_kind;

/* For one datagram at the listener's present endpoint. Returns false when that is refused. */
bool exchange_start(struct listener *listener, const struct udp_key *key, size_t route,
                    const struct datagram_run *request);

const struct exchange_progress *exchange_progress(const struct udp_session *udp);

/* It stays frozen. Returns NULL on failure. */
struct udp_session *exchange_adopt(const struct udp_adoption *adoption,
                                   const struct exchange_progress *progress);
