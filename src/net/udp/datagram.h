/* What receiving and sending datagrams in batches have in common. */
#pragma once

#include "base/ip.h"

#include <stddef.h>

/* The runs that one lane holds between receiving and sending. */
enum {
    DATAGRAM_BATCH = 64
};

/* Datagrams of one peer, back to back. All but the last are `segment` bytes long. */
struct datagram_run {
    char *bytes;
    size_t size;
    size_t segment; /* 0 for one empty datagram */
    uint8_t tos;    /* the DSCP and ECN bits, or 0 if the socket does not report them */
};

/* Room for a segment size, a count of overflows, and the marks and a local address in both
 * families. */
struct datagram_control {
    _Alignas(struct cmsghdr) char bytes[4 * CMSG_SPACE(sizeof(int)) +
                                        CMSG_SPACE(sizeof(struct in_pktinfo)) +
                                        CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static inline size_t datagram_run_count(const struct datagram_run *run)
{
    return run->size <= run->segment ? 1 : (run->size + run->segment - 1) / run->segment;
}

/* One of its datagrams. */
static inline struct datagram_run datagram_run_at(const struct datagram_run *run, size_t index)
{
    size_t offset = index * run->segment;
    size_t size = run->size - offset < run->segment ? run->size - offset : run->segment;

    return (struct datagram_run){run->bytes + offset, size, size, run->tos};
}
