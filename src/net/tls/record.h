/* What the handshake and the record layer share. OpenSSL sees two queues, and never the socket. */
#pragma once

#include "base/macros.h"
#include "base/queue.h"
#include "net/tls/handshake.h"

#include <openssl/ssl.h>

enum tls_stage {
    TLS_HANDSHAKING,
    TLS_OPEN,
    TLS_ENDED, /* the peer's close_notify has come */
    TLS_FAILED,
};

struct tls {
    struct layer layer;
    SSL *ssl;
    const char *endpoint_name;
    struct queue input;
    struct queue output;
    enum tls_stage stage;
    bool end_written;
    bool holds_tickets;          /* in `output`, until there is something else to send */
    struct handshake *handshake; /* until it has succeeded */
};

/* While `busy`, the executor has the SSL, both queues and the stage. */
struct handshake {
    struct job job;
    struct tls *tls;
    struct share *share; /* counted */
    enum resource resource;
    struct branch *wakeup;
    struct tls_contexts spares; /* counted; the next to try is the last */
    struct queue hello;         /* all that has come, while there are spares */
    bool busy;
    bool begun;
    bool failed_locally;
    atomic_bool orphaned; /* the stream was closed while it was busy */
    char failure[160];
};

/* Returns NULL when out of memory. */
struct tls *tls_create(SSL_CTX *context, const char *endpoint_name);
void tls_destroy(struct tls *tls);

void handshake_drop_spares(struct handshake *handshake);

/* Gives back its place in the quota. Takes NULL. */
void handshake_destroy(struct handshake *handshake);

/* Sends what waits, and returns whether that was all. */
bool tls_flush(struct stream *stream);

static inline struct tls *tls_of(const struct stream *stream)
{
    return CONTAINER_OF(stream->layer, struct tls, layer);
}
