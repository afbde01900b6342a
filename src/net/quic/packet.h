/* The parts of QUIC packets that are not encrypted (RFC 8999, RFC 9000 and RFC 9369). */
#pragma once

#include "net/udp/datagram.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    QUIC_VERSION_NEGOTIATION = 0,
    QUIC_VERSION_1 = 1,
    QUIC_VERSION_2 = 0x6b3343cf,
    QUIC_LONG_HEADER = 0x80, /* in the first byte */
    QUIC_ID_MAX = 20,
    QUIC_NEGOTIATION_MAX = 7 + 2 * UINT8_MAX + 2 * 4,
};

/* The first four are in the order of version 1's numbers. */
enum quic_type {
    QUIC_INITIAL,
    QUIC_ZERO_RTT,
    QUIC_HANDSHAKE,
    QUIC_RETRY,
    QUIC_OTHER_VERSION, /* only its version and its ids are known */
};

struct quic_span {
    const uint8_t *bytes;
    size_t size;
};

/* A packet with a long header. It points into its datagram. */
struct quic_packet {
    enum quic_type type;
    uint32_t version;
    struct quic_span destination; /* the ids; at most QUIC_ID_MAX bytes in versions 1 and 2 */
    struct quic_span source;
    struct quic_span whole;
    size_t number_offset; /* where the protected packet number begins */
};

static inline struct quic_span quic_span_of(const struct datagram_run *datagram)
{
    return (struct quic_span){(const uint8_t *)datagram->bytes, datagram->size};
}

/* Both move `from` past what they take, and return false if it is too short. */
bool quic_take(struct quic_span *from, uint64_t size, struct quic_span *taken);
bool quic_take_number(struct quic_span *from, uint64_t *number);

/* Takes the next packet off a datagram. Returns false unless that has a sound long header. */
bool quic_take_packet(struct quic_span *datagram, struct quic_packet *packet);

/* Whether a packet of another version could be the first of a client, and so may be answered. */
bool quic_may_negotiate(const struct quic_packet *packet);

/* Whether the version is a draft, or is reserved for provoking a version negotiation. */
bool quic_is_trial_version(uint32_t version);

/* Writes a Version Negotiation packet that offers versions 1 and 2, and returns its size. */
size_t quic_write_negotiation(uint8_t out[QUIC_NEGOTIATION_MAX], const struct quic_packet *request);
