/* Headers of the PROXY protocol, versions 1 and 2. */
#pragma once

#include "base/ip.h"

#include <sys/types.h>

enum {
    PROXY_READ_MAX = 4096, /* the longest header that is accepted */
    PROXY_WRITE_MAX = 108,
};

/* Both are AF_UNSPEC when the header names no client, as that of a health check does. */
struct proxy_header {
    union ip client;
    union ip destination;
};

/*
 * Looks at the start of a stream or at a datagram, as `type` says: SOCK_STREAM or SOCK_DGRAM.
 * Returns the header's length, -EAGAIN if these bytes may yet become one, -EMSGSIZE if it would be
 * longer than PROXY_READ_MAX, or -EPROTO. The addresses are unmapped, with unused bytes zero.
 */
ssize_t proxy_parse(const void *bytes, size_t size, int type, struct proxy_header *header);

/* `version` is 1 or 2. Addresses that are not IP make a header that names no client. */
size_t proxy_write(char out[PROXY_WRITE_MAX], unsigned version, int type,
                   const struct proxy_header *header);
