/* The steps of one attempt to give a TCP session an upstream, in their order. */
#pragma once

#include "session/tcp/internal.h"

/* Returns false when no upstream can be had now. `tried.may_wait` then says whether to queue. */
bool attempt_choose(struct setup *setup);

/* Returns false if the chosen upstream has no address for the session. */
bool attempt_order_addresses(struct setup *setup);

bool attempt_would_loop(const struct setup *setup);

/* Begins the branches of which the first ends the connect. */
void attempt_connect(struct setup *setup);

/* Tells the upstream which of its addresses failed, and returns whether one answered. */
bool attempt_connected(struct setup *setup);

/* Returns 0, -EAGAIN while the socket has no room for the rest, or -EPIPE. */
int attempt_send_header(struct setup *setup);

/* As tls_connect, or -EAGAIN when the endpoint has used up its share of handshakes. */
int attempt_start_tls(struct setup *setup);

/* Tells the upstream whether the connection is of use, and drops it if not. */
bool attempt_settle(struct setup *setup, int tls_error);
