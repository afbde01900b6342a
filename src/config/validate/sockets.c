#include "config/validate/sockets.h"

#include "base/path.h"
#include "config/reader/schema.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A directory that is not there yet stays as written. */
char *sockets_real_path(struct errors *errors, const char *path)
{
    char *directory = path_directory(path);
    char *real = NULL;

    if (directory)
        real = path_join(directory, strrchr(path, '/') + 1);
    else if (errno != ENOMEM)
        real = strdup(path);
    free(directory);
    return errors_allocated(errors, real);
}

static int compare_hosts(const struct bound_socket *a, const struct bound_socket *b)
{
    if (a->udp != b->udp)
        return COMPARE(a->udp, b->udp);
    if (a->ip.sa.sa_family != b->ip.sa.sa_family)
        return COMPARE(a->ip.sa.sa_family, b->ip.sa.sa_family);
    if (a->path && b->path)
        return strcmp(a->path, b->path);
    if (a->ip.sa.sa_family == AF_INET)
        return COMPARE(a->ip.v4.sin_addr.s_addr, b->ip.v4.sin_addr.s_addr);

    int order = memcmp(&a->ip.v6.sin6_addr, &b->ip.v6.sin6_addr, sizeof a->ip.v6.sin6_addr);
    return order ? order : COMPARE(a->ip.v6.sin6_scope_id, b->ip.v6.sin6_scope_id);
}

static int compare_sockets(const void *left, const void *right)
{
    const struct bound_socket *a = left;
    const struct bound_socket *b = right;
    int order = compare_hosts(a, b);

    if (!order)
        order = COMPARE(ip_port(&a->ip), ip_port(&b->ip));
    return order ? order : COMPARE(a->entry, b->entry);
}

static union ip wildcard(sa_family_t family)
{
    union ip ip = {0};

    ip.sa.sa_family = family;
    return ip;
}

static void add_ports(struct socket_table *table, struct entry *entry, union ip ip)
{
    const struct endpoint_config *endpoint = entry->draft->endpoint;
    const struct address *address = entry->address;

    for (unsigned i = 0; i < address->port_count; i++) {
        struct bound_socket socket = {.ip = ip, .path = entry->path, .entry = entry};

        ip_set_port(&socket.ip, (uint16_t)(address->port + i));
        if (endpoint->tcp)
            table->sockets[table->socket_count++] = socket;
        socket.udp = true;
        if (endpoint->udp && address->kind != ADDRESS_UNIX)
            table->sockets[table->socket_count++] = socket;
    }
}

static void add_entry(struct socket_table *table, const struct draft *draft, size_t index)
{
    struct entry *entry = &table->entries[table->entry_count++];
    const struct address *address = &draft->endpoint->listen[index];

    *entry = (struct entry){.draft = draft, .address = address, .line = draft->listen_lines[index]};
    if (address->kind == ADDRESS_UNIX)
        entry->path = sockets_real_path(table->errors, address->name);
    if (address->kind == ADDRESS_SYSTEMD)
        entry->path = errors_allocated(table->errors, strdup(address->text));
    if (address->kind == ADDRESS_ANY) {
        add_ports(table, entry, wildcard(AF_INET));
        add_ports(table, entry, wildcard(AF_INET6));
    } else {
        add_ports(table, entry, address->ip);
    }
}

/* The services come first, so that a clash is reported at the endpoint. NULL after the last. */
static const struct draft *draft_at(const struct reader *reader, size_t index)
{
    if (index < reader->service_count)
        return &reader->services[index];
    index -= reader->service_count;
    return index < reader->draft_count ? &reader->drafts[index] : NULL;
}

bool sockets_fill(struct socket_table *table, struct reader *reader)
{
    const struct draft *draft;
    size_t entries = 0;
    size_t sockets = 0;

    *table = (struct socket_table){.errors = &reader->errors};
    for (size_t index = 0; (draft = draft_at(reader, index)); index++) {
        const struct endpoint_config *endpoint = draft->endpoint;
        size_t protocols = (size_t)endpoint->tcp + endpoint->udp;

        for (size_t i = 0; i < endpoint->listen_count; i++, entries++) {
            const struct address *address = &endpoint->listen[i];

            sockets += protocols * address->port_count * (address->kind == ADDRESS_ANY ? 2 : 1);
            if (sockets > BOUND_SOCKETS) {
                errors_add(table->errors, draft_place(draft, draft->listen_lines[i]),
                           "listen: too many sockets; use at most %d in all, counting each port, "
                           "protocol and family",
                           BOUND_SOCKETS);
                return false;
            }
        }
    }
    if (sockets == 0)
        return false;

    table->entries = errors_allocated(table->errors, calloc(entries, sizeof(struct entry)));
    table->sockets = errors_allocated(table->errors, calloc(sockets, sizeof(struct bound_socket)));
    if (!table->entries || !table->sockets)
        return false;
    for (size_t index = 0; (draft = draft_at(reader, index)); index++) {
        for (size_t i = 0; i < draft->endpoint->listen_count; i++)
            add_entry(table, draft, i);
    }
    if (table->errors->out_of_memory)
        return false;
    qsort(table->sockets, table->socket_count, sizeof(struct bound_socket), compare_sockets);
    return true;
}

void sockets_clear(struct socket_table *table)
{
    for (size_t i = 0; i < table->entry_count; i++)
        free(table->entries[i].path);
    free(table->entries);
    free(table->sockets);
}

/* The index of the first socket that does not come before `port` of the host of `wanted`. */
static size_t seek(const struct socket_table *table, const struct bound_socket *wanted,
                   unsigned port)
{
    size_t first = 0;

    for (size_t end = table->socket_count; first < end;) {
        size_t middle = (first + end) / 2;
        int order = compare_hosts(&table->sockets[middle], wanted);

        if (order ? order < 0 : ip_port(&table->sockets[middle].ip) < port)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

struct socket_run sockets_find(const struct socket_table *table, const struct bound_socket *wanted,
                               unsigned port_count)
{
    unsigned port = ip_port(&wanted->ip);

    return (struct socket_run){seek(table, wanted, port), seek(table, wanted, port + port_count)};
}

struct socket_run sockets_find_wildcard(const struct socket_table *table,
                                        const struct bound_socket *wanted, unsigned port_count)
{
    struct bound_socket any = *wanted;

    any.ip = wildcard(wanted->ip.sa.sa_family);
    ip_set_port(&any.ip, ip_port(&wanted->ip));
    return sockets_find(table, &any, port_count);
}
