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

/* Where the TLVs start in a whole header. That is its end if it has none that describe a client. */
size_t proxy_find_tlvs(const void *header, size_t size);

/* A header of version 2 that is given TLVs. One that would pass PROXY_READ_MAX is left out. */
struct proxy_tlvs {
    char header[PROXY_READ_MAX];
    size_t size; /* starts as what proxy_write has put in `header` */
    bool has_server_name;
    bool has_tls;
};

/* A TLS session with the client that ends here. */
struct proxy_tls {
    const void *alpn;
    size_t alpn_size;
    const char *version;
    bool is_verified; /* the client has a certificate */
    bool is_resumed;
    const char *common_name; /* or NULL */
};

/* An empty name adds nothing. */
void proxy_tlvs_add_server_name(struct proxy_tlvs *tlvs, const char *name);
void proxy_tlvs_add_tls(struct proxy_tlvs *tlvs, const struct proxy_tls *tls);

/* Comes last. Adds those of another header's TLVs that still hold, up to one that is cut short. */
void proxy_tlvs_pass_on(struct proxy_tlvs *tlvs, const void *bytes, size_t size);
