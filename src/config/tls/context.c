#include "config/tls/context.h"

#include <openssl/x509v3.h>

enum {
    CACHED_SESSIONS = 1024, /* for clients of TLS 1.2 that take no ticket */
    AUTHORITY_NAMES_BYTES = 16 << 10,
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

SSL_CTX *tls_context_for_clients(struct config_bytes *alpn)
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
    if (alpn->bytes)
        SSL_CTX_set_alpn_select_cb(context, choose_protocol, alpn);
    return context;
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
static bool names_fit(STACK_OF(X509) * authorities)
{
    int bytes = 0;

    for (int i = 0; i < sk_X509_num(authorities); i++)
        bytes += 2 + i2d_X509_NAME(X509_get_subject_name(sk_X509_value(authorities, i)), NULL);
    return bytes <= AUTHORITY_NAMES_BYTES;
}

bool tls_context_trust(SSL_CTX *context, STACK_OF(X509) * authorities, bool of_clients)
{
    bool tell_clients = of_clients && names_fit(authorities);

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    /* So an intermediate can be trusted without all else that its root has signed. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);

    for (int i = 0; i < sk_X509_num(authorities); i++) {
        X509 *authority = sk_X509_value(authorities, i);

        if (!X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority) ||
            (tell_clients && !SSL_CTX_add_client_CA(context, authority)))
            return false;
    }
    return true;
}
