/* The keys min_version and ciphers, which together decide the versions of TLS that are spoken. */
#pragma once

#include "config/tls/settings.h"

#include <openssl/ssl.h>

/* Comes before the certificate, since the list may set a security level. False after an error. */
bool ciphers_apply(struct reader *reader, const struct tls_keys *keys, SSL_CTX *context);
