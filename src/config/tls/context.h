/* OpenSSL contexts, set up with everything that does not come from a file. */
#pragma once

#include "config/config.h"

#include <openssl/ssl.h>

/* Both return NULL on failure. `alpn` is in wire format, and must last as long as the context. */
SSL_CTX *tls_context_for_clients(struct config_bytes *alpn);
SSL_CTX *tls_context_for_upstreams(void);

/* Requires peers to chain up to one of these. Returns false when out of memory. */
bool tls_context_trust(SSL_CTX *context, STACK_OF(X509) * authorities, bool of_clients);
