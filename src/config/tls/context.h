/* OpenSSL contexts, and the certificates and CAs in them. */
#pragma once

#include "config/config.h"
#include "config/reader/reader.h"

#include <openssl/ssl.h>

/* Both return NULL on failure. `alpn` is in wire format, and is copied. */
SSL_CTX *tls_context_for_clients(const struct config_bytes *alpn);
SSL_CTX *tls_context_for_upstreams(void);

/* Requires peers to chain up to a CA in the file that `setting` names, or reports why not. */
bool tls_context_trust(struct reader *reader, const config_setting_t *setting, SSL_CTX *context,
                       bool of_clients);

/* `key` may be NULL. Fills in all but the context, and warns if the dates are wrong. */
bool certificate_load(struct reader *reader, const config_setting_t *chain,
                      const config_setting_t *key, struct certificate_config *certificate);
