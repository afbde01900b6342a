#include "net/quic/connections.h"

#include "base/list.h"
#include "base/macros.h"

#include <stdlib.h>
#include <string.h>

/* Hashed as bytes, so it has no padding. */
struct __attribute__((packed)) id_key {
    const void *endpoint;
    uint16_t port;
    struct quic_id id;
};

struct id_entry {
    struct table_entry entry;
    struct list link;
    struct quic_connection *connection;
    struct id_key key;
    bool is_servers;
};

struct quic_connection {
    struct quic_connections *connections;

    /* Under the lock of the table. */
    unsigned references;
    unsigned id_count;
    struct list ids; /* oldest first */

    struct quic_scope scope;
    struct quic_target target;
    const char *name;
    size_t alpn_size;
    uint8_t alpn[]; /* and then the name, and the text of the upstream */
};

int quic_connections_init(struct quic_connections *connections)
{
    pthread_mutex_init(&connections->lock, NULL);
    return table_init(&connections->ids);
}

void quic_connections_clear(struct quic_connections *connections)
{
    pthread_mutex_destroy(&connections->lock);
}

struct quic_id quic_id_of(struct quic_span bytes)
{
    struct quic_id id = {.size = (uint8_t)bytes.size};

    memcpy(id.bytes, bytes.bytes, bytes.size);
    return id;
}

static struct id_entry *find(const struct quic_connections *connections, struct quic_scope scope,
                             const struct quic_id *id)
{
    struct id_key key = {scope.endpoint, scope.port, *id};
    struct table_entry *entry = table_find(&connections->ids, &key, sizeof key);

    return entry ? CONTAINER_OF(entry, struct id_entry, entry) : NULL;
}

static struct quic_connection *hold_owner(const struct id_entry *entry)
{
    if (!entry)
        return NULL;
    entry->connection->references++;
    return entry->connection;
}

struct quic_connection *quic_connections_find(struct quic_connections *connections,
                                              struct quic_scope scope, const struct quic_id *id)
{
    pthread_mutex_lock(&connections->lock);
    struct quic_connection *connection = hold_owner(find(connections, scope, id));
    pthread_mutex_unlock(&connections->lock);
    return connection;
}

struct quic_connection *quic_connections_find_short(struct quic_connections *connections,
                                                    struct quic_scope scope,
                                                    struct quic_span datagram, struct quic_id *id)
{
    struct quic_connection *connection = NULL;

    pthread_mutex_lock(&connections->lock);
    for (size_t size = QUIC_ID_MAX; size >= QUIC_ID_LEAST && !connection; size--) {
        if (size >= datagram.size || connections->servers_ids[size] == 0)
            continue;
        *id = quic_id_of((struct quic_span){datagram.bytes + 1, size});

        const struct id_entry *entry = find(connections, scope, id);
        connection = hold_owner(entry && entry->is_servers ? entry : NULL);
    }
    pthread_mutex_unlock(&connections->lock);
    return connection;
}

struct quic_connection *quic_connection_create(struct quic_connections *connections,
                                               struct quic_scope scope,
                                               const struct client_hello *hello,
                                               const struct quic_target *target)
{
    size_t name_size = strlen(hello->name) + 1;
    size_t upstream_size = strlen(target->upstream) + 1;
    struct quic_connection *connection =
        malloc(sizeof *connection + hello->alpn_size + name_size + upstream_size);

    if (!connection)
        return NULL;
    *connection = (struct quic_connection){.connections = connections,
                                           .references = 1,
                                           .scope = scope,
                                           .target.address = target->address,
                                           .alpn_size = hello->alpn_size};
    list_init(&connection->ids);

    char *name = mempcpy(connection->alpn, hello->alpn, hello->alpn_size);
    connection->name = memcpy(name, hello->name, name_size);
    connection->target.upstream = memcpy(name + name_size, target->upstream, upstream_size);
    return connection;
}

struct quic_connection *quic_connection_hold(struct quic_connection *connection)
{
    pthread_mutex_lock(&connection->connections->lock);
    connection->references++;
    pthread_mutex_unlock(&connection->connections->lock);
    return connection;
}

static void forget(struct id_entry *entry)
{
    struct quic_connections *connections = entry->connection->connections;

    connections->servers_ids[entry->key.id.size] -= entry->is_servers;
    entry->connection->id_count--;
    table_remove(&connections->ids, &entry->entry);
    list_remove(&entry->link);
    free(entry);
}

void quic_connection_release(struct quic_connection *connection)
{
    if (!connection)
        return;

    struct quic_connections *connections = connection->connections;
    pthread_mutex_lock(&connections->lock);
    if (--connection->references == 0) {
        LIST_EACH (link, &connection->ids)
            forget(CONTAINER_OF(link, struct id_entry, link));
        free(connection);
    }
    pthread_mutex_unlock(&connections->lock);
}

/* Returns NULL when out of memory, which only costs the following of this id. */
static struct id_entry *add(struct quic_connection *connection, const struct quic_id *id)
{
    struct id_entry *entry = malloc(sizeof *entry);

    if (!entry)
        return NULL;
    *entry = (struct id_entry){.connection = connection,
                               .key = {connection->scope.endpoint, connection->scope.port, *id}};
    if (table_add(&connection->connections->ids, &entry->entry, &entry->key, sizeof entry->key)) {
        free(entry);
        return NULL;
    }
    list_init(&entry->link);
    if (++connection->id_count > QUIC_IDS_KEPT)
        forget(CONTAINER_OF(connection->ids.next, struct id_entry, link));
    return entry;
}

void quic_connection_learn(struct quic_connection *connection, const struct quic_known_id *known)
{
    struct quic_connections *connections = connection->connections;

    if (known->id.size < QUIC_ID_LEAST)
        return;
    pthread_mutex_lock(&connections->lock);

    struct id_entry *entry = find(connections, connection->scope, &known->id);
    if (!entry)
        entry = add(connection, &known->id);
    if (entry && entry->connection == connection) {
        connections->servers_ids[known->id.size] += known->is_servers && !entry->is_servers;
        entry->is_servers |= known->is_servers;
        list_remove(&entry->link);
        list_insert(&connection->ids, &entry->link);
    }
    pthread_mutex_unlock(&connections->lock);
}

unsigned quic_connection_ids(struct quic_connection *connection,
                             struct quic_known_id ids[QUIC_IDS_KEPT])
{
    unsigned count = 0;

    pthread_mutex_lock(&connection->connections->lock);
    LIST_EACH (link, &connection->ids) {
        const struct id_entry *entry = CONTAINER_OF(link, struct id_entry, link);

        ids[count++] = (struct quic_known_id){entry->key.id, entry->is_servers};
    }
    pthread_mutex_unlock(&connection->connections->lock);
    return count;
}

const char *quic_connection_name(const struct quic_connection *connection)
{
    return connection->name;
}

void quic_connection_hello(const struct quic_connection *connection, struct client_hello *hello)
{
    memcpy(hello->name, connection->name, strlen(connection->name) + 1);
    memcpy(hello->alpn, connection->alpn, connection->alpn_size);
    hello->alpn_size = connection->alpn_size;
}

const struct quic_target *quic_connection_target(const struct quic_connection *connection)
{
    return &connection->target;
}
