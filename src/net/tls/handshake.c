#include "net/tls/record.h"

#include "net/tls/client_hello.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

enum {
    FLIGHT_BYTES = 16 << 10
};

static void fail(struct tls *tls, const char *cause, const char *detail)
{
    tls->stage = TLS_FAILED;
    snprintf(tls->handshake->failure, sizeof tls->handshake->failure, "%s%s%s", cause,
             detail ? ": " : "", detail ? detail : "");
}

static void fail_locally(struct tls *tls, const char *cause)
{
    fail(tls, cause, NULL);
    tls->handshake->failed_locally = true;
}

/* Resuming verifies nothing, and earns a new ticket each time. */
static bool resumes_expired_client(const SSL *ssl)
{
    const X509 *peer = SSL_session_reused(ssl) ? SSL_get0_peer_certificate(ssl) : NULL;

    return peer && X509_cmp_current_time(X509_get0_notAfter(peer)) <= 0;
}

static bool append_queue(struct queue *to, const struct queue *from)
{
    return queue_size(from) == 0 || queue_append(to, from->bytes + from->start, queue_size(from));
}

static bool client_cannot_use_certificate(void)
{
    int reason = ERR_GET_REASON(ERR_peek_last_error());

    return reason == SSL_R_NO_SHARED_CIPHER || reason == SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM ||
           reason == SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS;
}

/* Forgets the alert, and puts the hello before the next context. */
static bool start_over(struct handshake *handshake)
{
    struct tls *tls = handshake->tls;
    SSL_CTX *context = handshake->spares.list[--handshake->spares.count];
    SSL *ssl = SSL_new(context);
    BIO *bio = SSL_get_rbio(tls->ssl);

    SSL_CTX_free(context);
    queue_clear(&tls->input);
    if (!ssl || !append_queue(&tls->input, &handshake->hello) || !BIO_up_ref(bio)) {
        SSL_free(ssl);
        return false;
    }
    SSL_free(tls->ssl);
    tls->ssl = ssl;
    SSL_set_bio(ssl, bio, bio);
    SSL_set_accept_state(ssl);
    queue_clear(&tls->output);
    ERR_clear_error();
    return true;
}

/*
 * Whether a client can use a certificate depends on versions, ciphers, curves and signature
 * algorithms. OpenSSL is the judge of that, and finds out before it signs anything.
 */
static int shake_hands(struct handshake *handshake)
{
    struct tls *tls = handshake->tls;

    if (handshake->spares.count > 0 && (queue_size(&handshake->hello) > HELLO_MAX ||
                                        !append_queue(&handshake->hello, &tls->input)))
        handshake_drop_spares(handshake);

    int result = SSL_do_handshake(tls->ssl);
    while (result != 1 && handshake->spares.count > 0 && client_cannot_use_certificate() &&
           start_over(handshake))
        result = SSL_do_handshake(tls->ssl);
    if (queue_size(&tls->output) > 0)
        handshake_drop_spares(handshake);
    return result;
}

/* OpenSSL keeps errors by thread, so they are read here. */
static void step(struct job *job)
{
    struct handshake *handshake = CONTAINER_OF(job, struct handshake, job);
    struct tls *tls = handshake->tls;

    if (handshake->orphaned)
        return;
    int result = shake_hands(handshake);
    if (result == 1 && resumes_expired_client(tls->ssl)) {
        queue_clear(&tls->output);
        fail(tls, "the certificate of the resumed session has expired", NULL);
    } else if (result == 1) {
        tls->stage = TLS_OPEN;
    } else if (SSL_get_error(tls->ssl, result) != SSL_ERROR_WANT_READ) {
        const char *cause = ERR_reason_error_string(ERR_peek_last_error());
        long verdict = SSL_get_verify_result(tls->ssl);
        handshake->failed_locally = ERR_GET_REASON(ERR_peek_last_error()) == ERR_R_MALLOC_FAILURE;
        fail(tls, cause ? cause : "the peer gave up",
             verdict == X509_V_OK ? NULL : X509_verify_cert_error_string(verdict));
    }
    ERR_clear_error();
}

static void stepped(struct job *job)
{
    struct handshake *handshake = CONTAINER_OF(job, struct handshake, job);

    handshake->busy = false;
    if (handshake->orphaned)
        tls_destroy(handshake->tls);
    else
        branch_finish(handshake->wakeup);
}

static int attach(struct stream *stream, struct share *share, SSL_CTX *context,
                  const char *endpoint_name, enum resource resource)
{
    struct handshake *handshake = malloc(sizeof *handshake);
    struct tls *tls = handshake ? tls_create(context, endpoint_name) : NULL;
    if (!tls) {
        share_give(share, resource, 1);
        free(handshake);
        return -ENOMEM;
    }
    *handshake = (struct handshake){
        .job = {.work = step, .done = stepped, .owner = &share->jobs},
        .tls = tls,
        .share = share_hold(share),
        .resource = resource,
    };
    tls->handshake = handshake;
    stream->layer = &tls->layer;
    return 0;
}

int tls_accept(struct stream *stream, struct share *share, const struct tls_contexts *contexts,
               const char *endpoint_name)
{
    int error = attach(stream, share, contexts->list[0], endpoint_name, RESOURCE_CLIENT_HANDSHAKES);
    if (error)
        return error;

    struct tls_contexts *spares = &tls_of(stream)->handshake->spares;
    for (size_t i = contexts->count - 1; i > 0; i--)
        if (SSL_CTX_up_ref(contexts->list[i]))
            spares->list[spares->count++] = contexts->list[i];
    SSL_set_accept_state(tls_of(stream)->ssl);
    return 0;
}

/* An IP address is verified as one, and may not be sent as a server name. */
static bool expect_peer(SSL *ssl, const char *name, const union ip *ip)
{
    X509_VERIFY_PARAM *rules = SSL_get0_param(ssl);
    char bare[256];

    if (!name && ip->sa.sa_family == AF_INET)
        return X509_VERIFY_PARAM_set1_ip(rules, (const void *)&ip->v4.sin_addr,
                                         sizeof ip->v4.sin_addr);
    if (!name)
        return X509_VERIFY_PARAM_set1_ip(rules, (const void *)&ip->v6.sin6_addr,
                                         sizeof ip->v6.sin6_addr);

    size_t length = strlen(name);
    snprintf(bare, sizeof bare, "%.*s", (int)length - (name[length - 1] == '.'), name);
    return X509_VERIFY_PARAM_set1_ip_asc(rules, bare) ||
           (X509_VERIFY_PARAM_set1_host(rules, bare, 0) && SSL_set_tlsext_host_name(ssl, bare));
}

int tls_connect(struct stream *stream, struct share *share, SSL_CTX *context,
                const char *endpoint_name, const char *server_name, const union ip *ip)
{
    int error = attach(stream, share, context, endpoint_name, RESOURCE_UPSTREAM_HANDSHAKES);
    if (error)
        return error;

    SSL *ssl = tls_of(stream)->ssl;

    SSL_set_connect_state(ssl);
    error = expect_peer(ssl, server_name, ip) ? 0 : -ENOMEM;
    ERR_clear_error();
    return error;
}

/* Returns whether there is something for OpenSSL to do. */
static bool gather(struct stream *stream)
{
    struct tls *tls = tls_of(stream);
    char bytes[FLIGHT_BYTES];

    if (!tls->handshake->begun && !SSL_is_server(tls->ssl))
        return true;
    ssize_t count = stream_read_raw(stream, bytes, sizeof bytes);
    if (count > 0 && queue_append(&tls->input, bytes, (size_t)count))
        return true;
    if (count > 0)
        fail_locally(tls, "out of memory");
    else if (count != -EAGAIN)
        fail(tls, "the peer closed the connection", NULL);
    else if (stream->fault != STREAM_OK) /* a write failed, so no answer will come */
        fail(tls, "the connection broke", NULL);
    return false;
}

int tls_handshake(struct stream *stream, struct lane *lane, struct branch *wakeup)
{
    struct tls *tls = tls_of(stream);
    struct handshake *handshake = tls->handshake;

    /* A new client that has gone is not worth the work, which may still be queued. */
    if (handshake->busy)
        return stream->fault == STREAM_RESET && !handshake->job.urgent ? -ECONNRESET : -EAGAIN;
    queue_settle(&tls->input);
    /* A client that never reads would answer its ticket with a reset, and lose what it sent. */
    tls->holds_tickets = tls->stage == TLS_OPEN && SSL_is_server(tls->ssl) &&
                         SSL_version(tls->ssl) >= TLS1_3_VERSION;
    tls_flush(stream); /* which may be an alert */
    if (tls->stage == TLS_OPEN) {
        handshake_destroy(handshake);
        tls->handshake = NULL;
        tls->layer.has_more = queue_size(&tls->input) > 0;
        stream->readable = true;
        return 0;
    }
    if (tls->stage == TLS_HANDSHAKING && gather(stream)) {
        /* New clients go last: no work is wasted, and no upstream is blamed for our queue. */
        handshake->job.urgent = handshake->begun || !SSL_is_server(tls->ssl);
        handshake->begun = true;
        handshake->wakeup = wakeup;
        handshake->busy =
            executor_submit(handshake->share->quotas->executor, lane, &handshake->job) == 0;
        if (handshake->busy)
            return -EAGAIN;
        fail_locally(tls, "no worker is free");
    }
    return tls->stage == TLS_FAILED ? -EPROTO : -EAGAIN;
}

struct failure tls_failure(const struct stream *stream, int error)
{
    if (error != -EPROTO && error != -ETIMEDOUT)
        return failure_of_call(error);
    if (error == -ETIMEDOUT && stream->layer && tls_of(stream)->handshake->busy)
        return (struct failure){error, BLAME_LOCAL,
                                "the TLS handshake waited too long for a worker; raise io.workers"};
    if (error == -ETIMEDOUT)
        return (struct failure){error, BLAME_SERVER, "the TLS handshake took too long"};

    const struct handshake *handshake = tls_of(stream)->handshake;
    return (struct failure){error, handshake->failed_locally ? BLAME_LOCAL : BLAME_SERVER,
                            handshake->failure};
}

bool tls_was_resumed(const struct stream *stream)
{
    return SSL_session_reused(tls_of(stream)->ssl);
}

/* As UTF-8, to be freed by OPENSSL_free. A NUL inside would show an upstream another name. */
static char *common_name(const X509 *certificate)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    unsigned char *text = NULL;
    int length = at < 0 ? -1
                        : ASN1_STRING_to_UTF8(
                              &text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));

    if (length > 0 && strlen((char *)text) == (size_t)length)
        return (char *)text;
    OPENSSL_free(text);
    ERR_clear_error();
    return NULL;
}

void tls_describe(const struct stream *stream, struct proxy_tlvs *tlvs)
{
    const SSL *ssl = tls_of(stream)->ssl;
    const X509 *peer = SSL_get0_peer_certificate(ssl); /* only asked for where it must verify */
    char *name = peer ? common_name(peer) : NULL;
    const unsigned char *alpn;
    unsigned alpn_size;

    SSL_get0_alpn_selected(ssl, &alpn, &alpn_size);
    proxy_tlvs_add_tls(tlvs, &(struct proxy_tls){.alpn = alpn,
                                                 .alpn_size = alpn_size,
                                                 .version = SSL_get_version(ssl),
                                                 .is_verified = peer,
                                                 .is_resumed = SSL_session_reused(ssl),
                                                 .common_name = name});
    OPENSSL_free(name);
}
