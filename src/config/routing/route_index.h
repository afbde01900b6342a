/*
 * Finds the route of a client. The index is one sorted list of (shape, selector, value, route),
 * where a route's shape says which selectors it has. For each shape, a search picks the runs of
 * that list which fit the client, and looks for the first route that is in a run of every selector.
 * So the number of routes hardly matters. Once sealed, the index is for any thread.
 */
#pragma once

#include "base/cidr.h"
#include "config/routing/detect.h"

#define ROUTE_NONE SIZE_MAX
#define ROUTE_UNSETTLED (SIZE_MAX - 1)

enum selector {
    SELECTOR_NAME, /* in lower case, and with no trailing dot; "*.x" is a wildcard */
    SELECTOR_ALPN,
    SELECTOR_CLIENT, /* see route_index_add_clients */
    SELECTOR_DETECT, /* one byte, an enum detect */
    SELECTOR_START,
    SELECTOR_PROTOCOL, /* one byte: whether it is UDP */
    SELECTOR_COUNT
};

/* What is known of a client so far. */
struct route_query {
    bool udp;
    struct cidr_block client;
    const void *bytes; /* the start of the stream, or the first datagram */
    size_t size;
    bool may_grow; /* more bytes may follow */
    enum match detected[DETECT_COUNT];
    bool awaits_hello;       /* the next three are not known yet */
    const char *server_name; /* as the client sent it, or NULL */
    const uint8_t *alpn;     /* in wire format */
    size_t alpn_size;
};

struct route_index;

/* Returns NULL when out of memory. */
struct route_index *route_index_create(void);

/* Takes NULL. */
void route_index_destroy(struct route_index *index);

/* These three return false when out of memory. A value has 1 to 255 bytes, and is copied. */
bool route_index_add(struct route_index *index, size_t route, enum selector selector,
                     const void *value, size_t size);

/* The set must outlast the index. */
bool route_index_add_clients(struct route_index *index, size_t route, const struct cidr_set *set);

/* Once, after the last addition. */
bool route_index_seal(struct route_index *index, size_t route_count);

bool route_index_uses(const struct route_index *index, enum selector selector);

/*
 * The route, ROUTE_NONE, or ROUTE_UNSETTLED if one that comes first may yet hold. With `only_sure`
 * such routes are passed over instead.
 */
size_t route_index_find(const struct route_index *index, const struct route_query *query,
                        bool only_sure);

/* Fills in what the first bytes of a stream tell, apart from the hello. */
void route_query_set_stream(struct route_query *query, const void *bytes, size_t size,
                            bool may_grow);
