/* Reads the certificates, keys and revocation lists that settings name, each file once in a load.
 */
#pragma once

#include "config/reader/reader.h"

#include <openssl/x509.h>

/* A file as one setting names it. Starts zeroed. */
struct pem {
    const config_setting_t *setting; /* where errors are reported */
    char *path;                      /* absolute */
    struct pem_file *file;
};

/* Returns whether the file was read, or reports why not. `pem` needs closing either way. */
bool pem_open(struct reader *reader, const config_setting_t *setting, struct pem *pem);
void pem_close(struct pem *pem);

/* Each returns what the reader owns, or NULL after an error. No stack is empty. */
const STACK_OF(X509) * pem_certificates(struct reader *reader, const struct pem *pem);
X509_STORE *pem_store(struct reader *reader, const struct pem *pem);
EVP_PKEY *pem_key(struct reader *reader, const struct pem *pem);
const STACK_OF(X509_CRL) * pem_lists(struct reader *reader, const struct pem *pem);

/* Whether the file has the text of a revocation list. */
bool pem_has_lists(const struct pem *pem);

/* Ends the load. Contexts hold their own references to what they use. */
void pem_forget_files(struct reader *reader);

/* OpenSSL's words for its latest error, which it then forgets. */
const char *pem_take_reason(void);
