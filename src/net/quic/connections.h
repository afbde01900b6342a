/*
 * The QUIC connections that are being relayed, by the connection ids that have been seen. Any lane
 * may use the table, since a client's next port may hash to another socket.
 */
#pragma once

#include "base/ip.h"
#include "base/table.h"
#include "net/quic/packet.h"
#include "net/tls/client_hello.h"

#include <pthread.h>

enum {
    QUIC_ID_LEAST = 4, /* shorter ids would match by chance, and are not kept */
    QUIC_IDS_KEPT = 8, /* for each connection, the most recently seen */
};

struct quic_id {
    uint8_t size;
    uint8_t bytes[QUIC_ID_MAX];
};

/* An id means something only at one port of one endpoint. */
struct quic_scope {
    const void *endpoint; /* anything that stands for it, and outlasts its connections */
    uint16_t port;
};

/* Where a connection leads. */
struct quic_target {
    const char *upstream; /* as the configuration writes it */
    union ip address;
};

struct quic_known_id {
    struct quic_id id;
    bool is_servers; /* chosen by the server, and so also used in short headers */
};

struct quic_connections {
    pthread_mutex_t lock;
    struct table ids;
    unsigned servers_ids[QUIC_ID_MAX + 1]; /* by size, which a short header does not give */
};

/* Counted. All but its ids is immutable. */
struct quic_connection;

/* On zeroed memory. Returns 0 or a negative errno. */
int quic_connections_init(struct quic_connections *connections);
void quic_connections_clear(struct quic_connections *connections);

/* `bytes` has at most QUIC_ID_MAX. */
struct quic_id quic_id_of(struct quic_span bytes);

/* Both return a new reference, or NULL. The second also gives the id of the short header. */
struct quic_connection *quic_connections_find(struct quic_connections *connections,
                                              struct quic_scope scope, const struct quic_id *id);
struct quic_connection *quic_connections_find_short(struct quic_connections *connections,
                                                    struct quic_scope scope,
                                                    struct quic_span datagram, struct quic_id *id);

/* It has no ids yet. Returns NULL when out of memory. */
struct quic_connection *quic_connection_create(struct quic_connections *connections,
                                               struct quic_scope scope,
                                               const struct client_hello *hello,
                                               const struct quic_target *target);
struct quic_connection *quic_connection_hold(struct quic_connection *connection);

/* Takes NULL. */
void quic_connection_release(struct quic_connection *connection);

/* An id that another connection has stays with that one. */
void quic_connection_learn(struct quic_connection *connection, const struct quic_known_id *known);

/* Copies them, oldest first, and returns how many. */
unsigned quic_connection_ids(struct quic_connection *connection,
                             struct quic_known_id ids[QUIC_IDS_KEPT]);

const char *quic_connection_name(const struct quic_connection *connection);
void quic_connection_hello(const struct quic_connection *connection, struct client_hello *hello);
const struct quic_target *quic_connection_target(const struct quic_connection *connection);
