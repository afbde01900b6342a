/* A TCP session: two flows between two streams, or for echo one flow back into its own stream. */
#pragma once

#include "session/session.h"
#include "session/tcp/flow.h"

enum __attribute__((packed)) relay_state {
    RELAY_OPEN,
    RELAY_HALF_CLOSED, /* one flow has ended */
    RELAY_FAILING,     /* one side has failed; the other gets its last bytes, and then a reset */
};

struct relay {
    struct session session;
    struct stream streams[2]; /* by enum side */
    struct flow flows[2];     /* by the side that they read from */
    union {
        struct setup *setup; /* until relaying starts */
        char *server_name;   /* from then on; owned, or NULL */
    };
    enum relay_state state;
    bool echo;
    bool keep_alive_pending; /* its upstream socket has no keep-alive yet */
    bool closes_cleanly; /* it is from a release whose sockets did not reset when it was killed */
};

extern const struct session_kind relay_kind;

static inline unsigned relay_side_count(const struct relay *relay)
{
    return relay->echo ? 1 : 2;
}

/* Watches a session from another process, which stays frozen. Returns 0 or a negative errno. */
int relay_adopt(struct relay *relay);

/* Takes over a session whose streams are connected. It may close the session before returning. */
void relay_start(struct relay *relay);

/* Frees a session that has no `setup`, resetting both sides or closing them cleanly. */
void relay_destroy(struct relay *relay, enum close_reason reason, bool reset);
