/* The client's side of TLS, made for load: one cipher, no resumption, and no verification. */
#pragma once

#include "base/address.h"

#include <openssl/types.h>
#include <sys/types.h>

/* Both return NULL when out of memory. The first write begins the handshake. */
SSL_CTX *bench_tls_create(void);
SSL *bench_tls_open(SSL_CTX *context, int fd, const struct address *server,
                    uint64_t in_flight_bytes);

/*
 * These return the bytes moved, or -1 and set errno, as recv and send do; for EPROTO, see
 * bench_tls_failure. What is written waits in a buffer until that is full or flushed.
 */
ssize_t bench_tls_read(SSL *tls, void *buffer, size_t size);
ssize_t bench_tls_write(SSL *tls, const void *bytes, size_t size);

/* Sends what the socket will take. A failure shows in the next read. */
void bench_tls_flush(SSL *tls);

/* Writes a ClientHello that asks for `name`. Returns its length, or 0 if there can be none. */
size_t bench_tls_hello(const char *name, char *hello, size_t size);

/* Describes the last EPROTO. */
const char *bench_tls_failure(void);

/* Sends close_notify, without waiting for the server's, and leaves the socket open. */
void bench_tls_close(SSL *tls);

void bench_tls_destroy(SSL_CTX *context);
