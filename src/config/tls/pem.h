/* Reads the certificates and keys in the files that settings name. */
#pragma once

#include "config/reader.h"

#include <openssl/x509.h>

/* Starts zeroed. */
struct pem {
    const config_setting_t *setting; /* where errors are reported */
    char *path;                      /* absolute */
    char *text;
    size_t length;
};

/* Returns whether the file was read, or reports why not. `pem` needs closing either way. */
bool pem_open(struct reader *reader, const config_setting_t *setting, struct pem *pem);
void pem_close(struct pem *pem);

/* Each returns something to free, or NULL after an error. There is at least one certificate. */
STACK_OF(X509) * pem_certificates(struct reader *reader, const struct pem *pem);
EVP_PKEY *pem_key(struct reader *reader, const struct pem *pem);

/* OpenSSL's words for its latest error, which it then forgets. */
const char *pem_take_reason(void);
