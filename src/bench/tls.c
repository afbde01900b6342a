#include "bench/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <sys/param.h>

enum {
    BUFFER_MIN = 4 << 10,
    BUFFER_MAX = 256 << 10,
};

static char failure[128];

static int accept_any(X509_STORE_CTX *store, void *argument)
{
    (void)store;
    (void)argument;
    return 1;
}

SSL_CTX *bench_tls_create(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());

    /* With no choice left to them, all servers do the same work. */
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set1_groups_list(context, "X25519")) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    /* Even where it ignores the outcome, OpenSSL would otherwise build and check a chain. */
    SSL_CTX_set_cert_verify_callback(context, accept_any, NULL);
    return context;
}

SSL *bench_tls_open(SSL_CTX *context, int fd, const struct address *server,
                    uint64_t in_flight_bytes)
{
    const char *name = server->kind == ADDRESS_IP ? server->name : NULL;
    SSL *tls = SSL_new(context);
    BIO *wire = BIO_new_socket(fd, BIO_NOCLOSE);
    BIO *buffer = BIO_new(BIO_f_buffer()); /* so that one system call moves many records */

    if (!tls || !wire || !buffer || (name && !SSL_set_tlsext_host_name(tls, name)) ||
        BIO_set_buffer_size(buffer, (long)MIN(BUFFER_MIN + in_flight_bytes, BUFFER_MAX)) <= 0) {
        BIO_free(buffer);
        BIO_free(wire);
        SSL_free(tls);
        return NULL;
    }
    BIO_push(buffer, wire);
    SSL_set_bio(tls, buffer, buffer);
    SSL_set_connect_state(tls);
    return tls;
}

size_t bench_tls_hello(const char *name, char *hello, size_t size)
{
    SSL_CTX *context = bench_tls_create();
    SSL *tls = context ? SSL_new(context) : NULL;
    BIO *output = tls ? BIO_new(BIO_s_mem()) : NULL;
    size_t length = 0;

    if (output) {
        SSL_set_bio(tls, BIO_new(BIO_s_mem()), output);
        if (SSL_set_tlsext_host_name(tls, name) && SSL_connect(tls) < 0)
            BIO_read_ex(output, hello, size, &length);
    }
    SSL_free(tls);
    SSL_CTX_free(context);
    return length;
}

/* Sets errno for a call that moved nothing, to 0 if the server has closed. */
static void explain(SSL *tls)
{
    int error = errno;
    const char *reason;

    switch (SSL_get_error(tls, 0)) {
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
        errno = EAGAIN;
        return;
    case SSL_ERROR_ZERO_RETURN:
        errno = 0;
        return;
    case SSL_ERROR_SYSCALL:
        break;
    default:
        reason = ERR_reason_error_string(ERR_peek_error());
        snprintf(failure, sizeof failure, "TLS failed: %s", reason ? reason : "unknown cause");
        error = EPROTO;
    }
    ERR_clear_error();
    SSL_set_quiet_shutdown(tls, 1);
    errno = error;
}

ssize_t bench_tls_read(SSL *tls, void *buffer, size_t size)
{
    size_t count;

    if (SSL_read_ex(tls, buffer, size, &count))
        return (ssize_t)count;
    explain(tls);
    return errno ? -1 : 0;
}

ssize_t bench_tls_write(SSL *tls, const void *bytes, size_t size)
{
    size_t count;

    if (SSL_write_ex(tls, bytes, size, &count))
        return (ssize_t)count;
    explain(tls);
    if (errno == 0)
        errno = EPIPE;
    return -1;
}

void bench_tls_flush(SSL *tls)
{
    (void)BIO_flush(SSL_get_wbio(tls));
}

const char *bench_tls_failure(void)
{
    return failure;
}

void bench_tls_close(SSL *tls)
{
    SSL_shutdown(tls);
    ERR_clear_error();
    SSL_free(tls);
}

void bench_tls_destroy(SSL_CTX *context)
{
    SSL_CTX_free(context);
}
