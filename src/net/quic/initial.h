/*
 * Decrypts a client's Initial packets. Their keys follow from the version and the destination id
 * (RFC 9001 and RFC 9369), so no secret of the site is needed.
 */
#pragma once

#include "net/quic/packet.h"

/* OpenSSL's algorithms, fetched once, and room for one packet. For one thread at a time. */
struct quic_cipher;

/* Returns NULL when out of memory, or if OpenSSL lacks AES or SHA-256. */
struct quic_cipher *quic_cipher_create(void);

/* Takes NULL. */
void quic_cipher_destroy(struct quic_cipher *cipher);

/*
 * Returns false unless the packet is an Initial under the keys of its own destination id. The
 * packet stays as it is, and `frames` is valid until the next call.
 */
bool quic_decrypt_initial(struct quic_cipher *cipher, const struct quic_packet *packet,
                          struct quic_span *frames);
