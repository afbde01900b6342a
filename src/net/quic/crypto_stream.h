/* Puts a ClientHello together from the CRYPTO frames of Initial packets, in whatever order. */
#pragma once

#include "net/quic/initial.h"
#include "net/tls/client_hello.h"

/* A zeroed stream is empty. */
struct crypto_stream {
    uint8_t *bytes;  /* `capacity` of the stream, and then as many that say which have come */
    size_t capacity; /* at most HELLO_MAX */
    size_t whole;    /* the bytes before the first gap */
};

/*
 * Adds the Initial packets of a datagram that have the id of its first packet. Returns
 *   0         once the hello is whole
 *   -EAGAIN   before that, also for a datagram of nothing but 0-RTT packets
 *   -EBADMSG  if it has neither 0-RTT nor an Initial that decrypts; nothing has changed then
 *   -EPROTO   if the frames are malformed, contradict earlier ones or hold no hello
 *   -EMSGSIZE if the hello is longer than HELLO_MAX
 *   -ENOMEM
 * After an error, `hello` is empty.
 */
int crypto_stream_add(struct crypto_stream *stream, struct quic_cipher *cipher,
                      struct quic_span datagram, struct client_hello *hello);

static inline size_t crypto_stream_memory(const struct crypto_stream *stream)
{
    return 2 * stream->capacity;
}

void crypto_stream_clear(struct crypto_stream *stream);
