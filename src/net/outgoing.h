/* Connecting a socket from one of our addresses, or from a client's. Errors are negative errnos. */
#pragma once

#include "net/failure.h"
#include "net/socket.h"

/* How an outgoing socket is made. It owns nothing, and a zeroed one leaves all to the kernel. */
struct outgoing {
    struct ip_list sources;
    const char *interface;  /* or NULL; shorter than IFNAMSIZ */
    const union ip *client; /* or NULL; it replaces the sources wherever it can */
};

/* Whether a socket to `address` would have the client's address. */
bool outgoing_is_transparent(const struct outgoing *outgoing, const union ip *address);

/* Goes once round the sources that can reach an address. Successive rounds begin evenly spread. */
struct source_round {
    struct outgoing outgoing; /* without its client, if that cannot serve */
    sa_family_t family;
    size_t first; /* of that family in the sorted list */
    size_t count;
    size_t start;
    size_t taken;
};

struct source_round source_round_begin(const struct outgoing *outgoing, const union ip *address);

/* An empty list gives the wildcard, once. Returns false at the end. */
bool source_round_next(struct source_round *round, struct socket_source *source);

/*
 * Returns the socket. A stream is still connecting then, and with `speaks_first` its first bytes
 * must be written as soon as it has connected. -EADDRINUSE means that no source has a port left.
 */
int outgoing_connect(const union ip *address, int type, const struct outgoing *outgoing,
                     bool speaks_first);

/* The same for a stream's socket whose connection is over. Returns whether it is connecting. */
bool outgoing_reconnect(int fd, const union ip *address, bool speaks_first);

/* As failure_of_connection, for the socket that outgoing_connect gave while it is still open. */
struct failure outgoing_failure(const struct outgoing *outgoing, const union ip *address, int fd,
                                int error);

/* Sends nothing. Returns 0 if a packet could leave from `source`, or from any of `outgoing`. */
int outgoing_try_source(const union ip *address, const struct socket_source *source);
int outgoing_try_sources(const union ip *address, const struct outgoing *outgoing);

/* With nothing bound to a port of the local range, the kernel may pick that very port for us. */
bool outgoing_is_own(const union ip *own, const union ip *address);
