#include "config/tls/certificate.h"

#include "config/name_map.h"
#include "config/tls/pem.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

/* A date that cannot be read counts as long past. */
static time_t read_date(const ASN1_TIME *date)
{
    struct tm fields;

    return ASN1_TIME_to_tm(date, &fields) ? timegm(&fields) : 0;
}

static void warn_of_dates(struct reader *reader, const struct pem *pem, STACK_OF(X509) * chain)
{
    time_t now = time(NULL);

    for (int i = 0; i < sk_X509_num(chain); i++) {
        time_t start = read_date(X509_get0_notBefore(sk_X509_value(chain, i)));
        time_t end = read_date(X509_get0_notAfter(sk_X509_value(chain, i)));
        bool expired = end < now;
        struct tm fields;
        char date[32];

        if (!expired && start <= now)
            continue;
        strftime(date, sizeof date, "%F %T UTC", gmtime_r(expired ? &end : &start, &fields));
        problems_add(&reader->warnings, reader_place(reader, pem->setting),
                     "%s in \"%.400s\" %s %s; %s",
                     i == 0 ? "the certificate" : "a certificate of the chain", pem->path,
                     expired ? "expired on" : "is not valid before", date,
                     expired ? "renew it" : "check the clock");
    }
}

static bool use_chain(struct reader *reader, const struct pem *pem,
                      struct certificate_config *certificate)
{
    STACK_OF(X509) *chain = pem_certificates(reader, pem);

    if (!chain)
        return false;
    X509 *own = sk_X509_value(chain, 0);
    bool right = SSL_CTX_use_certificate(certificate->context, own);
    for (int i = 1; right && i < sk_X509_num(chain); i++)
        right = SSL_CTX_add1_chain_cert(certificate->context, sk_X509_value(chain, i));

    if (right) {
        certificate->expires = read_date(X509_get0_notAfter(own));
        warn_of_dates(reader, pem, chain);
    } else {
        reader_report(reader, pem->setting,
                      "OpenSSL refuses \"%.400s\": %s; get a certificate with an ECDSA key or an "
                      "RSA key of 2048 bits or more, signed with SHA-256 or better",
                      pem->path, pem_take_reason());
    }
    sk_X509_pop_free(chain, X509_free);
    return right;
}

/* Without `own` there is nothing to match, and the key is only read for problems of its own. */
static bool use_key(struct reader *reader, const struct pem *pem, const X509 *own,
                    struct certificate_config *certificate)
{
    EVP_PKEY *key = pem_key(reader, pem);

    /* A context would take a key of another kind, and keep it for a certificate yet to come. */
    bool right = key && own && X509_check_private_key(own, key) &&
                 SSL_CTX_use_PrivateKey(certificate->context, key);
    if (key && own && !right)
        reader_report(reader, pem->setting,
                      "the private key in \"%.400s\" does not match the first certificate in "
                      "\"%.400s\"; give that certificate's key, and put the chain after it",
                      pem->path, certificate->path);
    EVP_PKEY_free(key);
    return right;
}

bool certificate_load(struct reader *reader, const config_setting_t *chain,
                      const config_setting_t *key, struct certificate_config *certificate)
{
    struct pem chain_pem = {0};
    struct pem key_pem = {0};
    const X509 *own = NULL;
    bool right;

    if (pem_open(reader, chain, &chain_pem) && use_chain(reader, &chain_pem, certificate)) {
        certificate->path = problems_allocated(&reader->problems, strdup(chain_pem.path));
        own = certificate->path ? SSL_CTX_get0_certificate(certificate->context) : NULL;
    }
    if (key)
        right = pem_open(reader, key, &key_pem) && use_key(reader, &key_pem, own, certificate);
    else
        right = own && use_key(reader, &chain_pem, own, certificate);
    pem_close(&chain_pem);
    pem_close(&key_pem);
    return right;
}

static bool add_name(struct name_map *names, const ASN1_STRING *name, size_t index)
{
    unsigned char *text;
    int length = ASN1_STRING_to_UTF8(&text, name);

    if (length < 0)
        return ERR_GET_REASON(ERR_peek_last_error()) != ERR_R_MALLOC_FAILURE;
    bool right = length == 0 || strlen((char *)text) != (size_t)length ||
                 name_map_add(names, (char *)text, index) != -ENOMEM;
    OPENSSL_free(text);
    return right;
}

bool certificate_add_names(const struct certificate_config *certificate, struct name_map *names,
                           size_t index)
{
    const X509 *own = SSL_CTX_get0_certificate(certificate->context);
    int found;
    GENERAL_NAMES *others = X509_get_ext_d2i(own, NID_subject_alt_name, &found, NULL);
    bool has_dns_name = false;
    bool right = others || found < 0;

    for (int i = 0; i < sk_GENERAL_NAME_num(others); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(others, i);

        if (name->type == GEN_DNS) {
            has_dns_name = true;
            right &= add_name(names, name->d.dNSName, index);
        }
    }
    GENERAL_NAMES_free(others);

    /* The common name counts only without DNS names, as it does for a client that verifies. */
    const X509_NAME *subject = X509_get_subject_name(own);
    int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (has_dns_name || common < 0)
        return right;
    return add_name(names, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common)), index);
}

void certificate_clear(struct certificate_config *certificate)
{
    SSL_CTX_free(certificate->context);
    free(certificate->alpn.bytes);
    free(certificate->path);
}
