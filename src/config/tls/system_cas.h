/* The CAs that OpenSSL trusts by default, which SSL_CERT_FILE and SSL_CERT_DIR can replace. */
#pragma once

#include "config/reader/reader.h"

#include <openssl/ssl.h>

/* The first call of a load warns at `setting` if there are none. Returns false when out of memory.
 */
bool system_cas_trust(struct reader *reader, const config_setting_t *setting, SSL_CTX *context);
