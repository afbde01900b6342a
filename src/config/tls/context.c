#include "config/tls/context.h"

#include "config/tls/pem.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    CACHED_SESSIONS = 1024, /* for clients of TLS 1.2 that take no ticket */
    CA_NAMES_BYTES = 16 << 10,
};

static SSL_CTX *create(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        return NULL;
    /* The system's settings may ask for more, but not for less. */
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_clear_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    return context;
}

/* The name has chosen this context already. NOLINTNEXTLINE(readability-non-const-parameter) */
static int acknowledge_name(SSL *ssl, int *alert, void *argument)
{
    (void)ssl;
    (void)alert;
    (void)argument;
    return SSL_TLSEXT_ERR_OK;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *argument)
{
    const struct config_bytes *alpn = argument;
    unsigned char *match;

    (void)ssl;
    if (SSL_select_next_proto(&match, chosen_size, (const unsigned char *)alpn->bytes,
                              (unsigned)alpn->size, offered,
                              offered_size) != OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_ALERT_FATAL;
    *chosen = match;
    return SSL_TLSEXT_ERR_OK;
}

static int alpn_index = -1;

static void free_alpn(void *context, void *alpn, CRYPTO_EX_DATA *data, int index, long number,
                      void *argument)
{
    (void)context;
    (void)data;
    (void)index;
    (void)number;
    (void)argument;
    free(alpn);
}

static void register_alpn_index(void)
{
    alpn_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_alpn);
}

/* The context owns the copy, since a handshake keeps its context alive and nothing else. */
static bool offer_protocols(SSL_CTX *context, const struct config_bytes *alpn)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct config_bytes *copy = malloc(sizeof *copy + alpn->size);

    pthread_once(&once, register_alpn_index);
    if (!copy || alpn_index < 0 || !SSL_CTX_set_ex_data(context, alpn_index, copy)) {
        free(copy);
        return false;
    }
    *copy = (struct config_bytes){memcpy(copy + 1, alpn->bytes, alpn->size), alpn->size};
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, copy);
    return true;
}

SSL_CTX *tls_context_for_clients(const struct config_bytes *alpn)
{
    /* Any will do, as each context has its own cache and ticket keys. Without one, clients that
     * have certificates cannot resume. */
    static const unsigned char session_context[] = "arknetd";
    SSL_CTX *context = create(TLS_server_method());

    if (!context)
        return NULL;
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_tlsext_servername_callback(context, acknowledge_name);
    SSL_CTX_set_session_id_context(context, session_context, sizeof session_context);
    SSL_CTX_sess_set_cache_size(context, CACHED_SESSIONS);
    SSL_CTX_set_num_tickets(context, 1);
    if (!alpn->bytes || offer_protocols(context, alpn))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

SSL_CTX *tls_context_for_upstreams(void)
{
    SSL_CTX *context = create(TLS_client_method());

    if (!context)
        return NULL;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(context),
                                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return context;
}

/* The names only help a client to choose, and a long list would break every handshake. */
static bool names_fit(const STACK_OF(X509) * cas)
{
    int bytes = 0;

    for (int i = 0; i < sk_X509_num(cas) && bytes <= CA_NAMES_BYTES; i++)
        bytes += 2 + i2d_X509_NAME(X509_get_subject_name(sk_X509_value(cas, i)), NULL);
    return bytes <= CA_NAMES_BYTES;
}

static void name_to_clients(struct reader *reader, SSL_CTX *context, const STACK_OF(X509) * cas)
{
    if (!names_fit(cas))
        return;
    for (int i = 0; i < sk_X509_num(cas); i++)
        reader->errors.out_of_memory |= !SSL_CTX_add_client_CA(context, sk_X509_value(cas, i));
}

bool tls_context_trust(struct reader *reader, const config_setting_t *setting, SSL_CTX *context,
                       bool of_clients)
{
    struct pem pem = {0};
    X509_STORE *store = pem_open(reader, setting, &pem) ? pem_store(reader, &pem) : NULL;

    if (store) {
        SSL_CTX_set1_cert_store(context, store);
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
        /* So an intermediate can be trusted without all else that its root has signed. */
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
        if (of_clients)
            name_to_clients(reader, context, pem_certificates(reader, &pem));
        else if (pem_has_lists(&pem))
            reader_warn(reader, setting,
                        "the revocation list in \"%.400s\" is ignored, since only clients are "
                        "checked for revocation; remove it from the file",
                        pem.path);
    }
    pem_close(&pem);
    return store;
}

static const struct tm epoch = {.tm_year = 70, .tm_mday = 1};

/* A date that cannot be read counts as long past. */
static struct tm read_date(const ASN1_TIME *date)
{
    struct tm fields;

    return ASN1_TIME_to_tm(date, &fields) ? fields : epoch;
}

/* timegm stops at 2038 where time_t has 32 bits. */
static int64_t unix_time(struct tm date)
{
    int days = 0;
    int seconds = 0;

    OPENSSL_gmtime_diff(&days, &seconds, &epoch, &date);
    return (int64_t)days * 86400 + seconds;
}

static void warn_of_dates(struct reader *reader, const struct pem *pem,
                          const STACK_OF(X509) * chain)
{
    int64_t now = time(NULL);

    for (int i = 0; i < sk_X509_num(chain); i++) {
        struct tm start = read_date(X509_get0_notBefore(sk_X509_value(chain, i)));
        struct tm end = read_date(X509_get0_notAfter(sk_X509_value(chain, i)));
        bool expired = unix_time(end) < now;
        char date[32];

        if (!expired && unix_time(start) <= now)
            continue;
        strftime(date, sizeof date, "%F %T UTC", expired ? &end : &start);
        errors_add(&reader->warnings, reader_place(reader, pem->setting),
                   "%s in \"%.400s\" %s %s; %s",
                   i == 0 ? "the certificate" : "a certificate of the chain", pem->path,
                   expired ? "expired on" : "is not valid before", date,
                   expired ? "renew it" : "check the clock");
    }
}

static bool use_chain(struct reader *reader, const struct pem *pem,
                      struct certificate_config *certificate)
{
    const STACK_OF(X509) *chain = pem_certificates(reader, pem);

    if (!chain)
        return false;
    X509 *own = sk_X509_value(chain, 0);
    bool right = SSL_CTX_use_certificate(certificate->context, own);
    for (int i = 1; right && i < sk_X509_num(chain); i++)
        right = SSL_CTX_add1_chain_cert(certificate->context, sk_X509_value(chain, i));

    if (right) {
        const EVP_PKEY *key = X509_get0_pubkey(own);
        int type = EVP_PKEY_get_base_id(key);

        certificate->key_kind =
            (uint64_t)type << 32 | (unsigned)(type == EVP_PKEY_EC ? EVP_PKEY_get_bits(key) : 0);
        certificate->starts = unix_time(read_date(X509_get0_notBefore(own)));
        certificate->expires = unix_time(read_date(X509_get0_notAfter(own)));
        warn_of_dates(reader, pem, chain);
    } else {
        reader_report(reader, pem->setting,
                      "OpenSSL refuses \"%.400s\": %s; get a certificate with an ECDSA key or an "
                      "RSA key of 2048 bits or more, signed with SHA-256 or better",
                      pem->path, pem_take_reason());
    }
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
        certificate->path = errors_allocated(&reader->errors, strdup(chain_pem.path));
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
