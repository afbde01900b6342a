/* Connecting a socket from one of several source addresses. Errors are negative errnos. */
#pragma once

#include "base/ip.h"

/* Goes once round the sources that can reach an address. Successive rounds begin evenly spread. */
struct source_round {
    const struct ip_list *sources;
    sa_family_t family;
    size_t first; /* of that family in the sorted list */
    size_t count;
    size_t start;
    size_t taken;
};

struct source_round source_round_begin(const struct ip_list *sources, const union ip *address);

/* An empty list gives the wildcard, once. Returns false at the end. */
bool source_round_next(struct source_round *round, union ip *source);

/*
 * Returns the socket. A stream is still connecting then, and with `speaks_first` its first bytes
 * must be written as soon as it has connected. -EADDRINUSE means that no source has a port left.
 */
int outgoing_connect(const union ip *address, int type, const struct ip_list *sources,
                     bool speaks_first);

/* Sends nothing. Returns 0 if a packet could leave from `source`, or from one of `sources`. */
int outgoing_try_source(const union ip *address, const union ip *source);
int outgoing_try_sources(const union ip *address, const struct ip_list *sources);

/* With nothing bound to a port of the local range, the kernel may pick that very port for us. */
bool outgoing_is_own(const union ip *own, const union ip *address);
