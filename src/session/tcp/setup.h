/* Takes an accepted connection to the point where relaying starts. */
#pragma once

#include "base/queue.h"
#include "server/admission.h"
#include "session/tcp/relay.h"

/* On its lane. Takes over the descriptor, the admission and the reference to the endpoint. */
void setup_start(struct lane_state *lane_state, const struct connection *connection);

/* A session that is frozen in its set-up begins it anew when it thaws, from no more than this. */
struct setup_origin {
    uint16_t listen_port;
    uint16_t port_offset;
    bool awaits_header;
    uint64_t queued_ms;   /* when it first joined the queue, or 0 */
    union ip destination; /* as a PROXY header named it */
    struct queue tlvs;    /* of that header, if the endpoint passes them on; the set-up owns them */
};

extern const struct session_kind setup_kind;

const struct setup_origin *setup_origin(const struct relay *relay);

/* For a session from another process, which stays frozen. Returns 0 or a negative errno. */
int setup_adopt(struct relay *relay, struct endpoint *endpoint, const struct setup_origin *origin);
