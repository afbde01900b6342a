/* The key tls.crl: checks the certificates of clients against revocation lists. */
#pragma once

#include "config/tls/settings.h"

#include <openssl/ssl.h>

/* For a context that trusts `keys->ca` already. Returns false after an error. */
bool revocation_require(struct reader *reader, const struct tls_keys *keys, SSL_CTX *context);

bool revocation_is_required(const SSL_CTX *context);

/* Warns of lists that are ignored, missing or out of date. The keys were read without an error. */
void revocation_warn(struct reader *reader, const struct tls_keys *keys);
