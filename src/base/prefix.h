/* One source: an IP address, a CIDR block, or all clients of unix sockets. */
#pragma once

#include "base/ip.h"

enum {
    PREFIX_HOST_BITS_MAX = 128
};

enum prefix_family {
    PREFIX_IPV4,
    PREFIX_IPV6,
    PREFIX_UNIX,
    PREFIX_FAMILY_COUNT
};

/* Equal prefixes have equal bytes, which are the same on every machine. */
struct prefix {
    uint8_t family;
    uint8_t host_bits;
    uint8_t address[16]; /* an IPv4 address takes the last four */
};

/* Takes what `deny` takes. Returns NULL, or a static "what is wrong; what would be right". */
const char *prefix_parse(const char *text, struct prefix *prefix);

/* The prefix of just this address, which is unmapped already. */
struct prefix prefix_of(const union ip *ip);

/* The prefix around `prefix` that has so many host bits. */
struct prefix prefix_widen(struct prefix prefix, unsigned host_bits);

bool prefix_contains(const struct prefix *prefix, const union ip *ip);

/* "127.0.0.1", "10.0.0.0/8", "fd00::/8" or "unix". */
struct ip_text prefix_format(const struct prefix *prefix);
