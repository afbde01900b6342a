/*
 * What a TCP client says before its session has an upstream. Each reader returns 0, -EAGAIN while
 * more must come, or the negative errno that the matching function turns into a close reason.
 */
#pragma once

#include "net/tls/client_hello.h"
#include "session/tcp/internal.h"
#include "session/tcp/relay.h"

/* Takes the PROXY header and not a byte more. It may replace the client, and adds to `origin`. */
int preread_read_header(struct setup *setup);
enum close_reason preread_header_failure(const struct relay *relay, int error);

/* Takes nothing. Sets the route, which may be ROUTE_NONE, and reads the hello if that is there. */
int preread_choose_route(struct setup *setup);
enum close_reason preread_route_failure(const struct setup *setup, int error);

/* Takes nothing. What is not a ClientHello has no name. */
int preread_read_hello(struct relay *relay, struct client_hello *hello);

/* The same where TLS is passed through, and a client may speak something else or nothing. */
int preread_read_name(struct setup *setup);

/* For the hello, and the handshake after it. */
enum close_reason preread_tls_failure(const struct relay *relay, int error);

/* For a client that is turned away at the cap on handshakes. */
enum close_reason preread_refuse_handshake(const struct relay *relay);
