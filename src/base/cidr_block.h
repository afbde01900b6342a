/* One source: an IP address, a CIDR block, or all clients of unix sockets. */
#pragma once

#include "base/ip.h"

enum {
    CIDR_HOST_BITS_MAX = 128
};

enum cidr_family {
    CIDR_IPV4,
    CIDR_IPV6,
    CIDR_UNIX,
    CIDR_FAMILY_COUNT
};

/* Equal blocks have equal bytes, which are the same on every machine. */
struct cidr_block {
    uint8_t family;
    uint8_t host_bits;
    uint8_t address[16]; /* an IPv4 address takes the last four */
};

/* The length of an address, which is 0 for CIDR_UNIX. */
unsigned cidr_family_bits(enum cidr_family family);

/* Takes what `deny` takes. Returns NULL, or a static "what is wrong; what would be right". */
const char *cidr_block_parse(const char *text, struct cidr_block *block);

/* The block of just this address, which is unmapped already. */
struct cidr_block cidr_block_of(const union ip *ip);

/* The block around `block` that has so many host bits. */
struct cidr_block cidr_block_widen(struct cidr_block block, unsigned host_bits);

bool cidr_block_contains(const struct cidr_block *block, const union ip *ip);

/* "127.0.0.1", "10.0.0.0/8", "fd00::/8" or "unix". */
struct ip_text cidr_block_format(const struct cidr_block *block);
