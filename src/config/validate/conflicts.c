#include "config/validate/conflicts.h"

#include "base/path.h"
#include "config/schema.h"
#include "config/validate/loops.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PORTS = UINT16_MAX + 1,
    INDEXES_A_PROTOCOL = 1 + 2 * PORTS,
    INDEXES = 2 * INDEXES_A_PROTOCOL
};

/* Gives /var/run/a and /run/a one form. A directory that is not there yet stays as written. */
static char *real_socket_path(struct errors *errors, const char *path)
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

/* Numbers the ports of each protocol and family. The paths of a protocol share one number. */
static uint32_t port_index(const struct bound_socket *socket)
{
    uint32_t first = socket->udp ? INDEXES_A_PROTOCOL : 0;

    if (socket->path)
        return first;
    return first + 1 + (socket->ip.sa.sa_family == AF_INET6 ? PORTS : 0) + ip_port(&socket->ip);
}

int sockets_compare_ports(const struct bound_socket *a, const struct bound_socket *b)
{
    uint32_t a_index = port_index(a);
    uint32_t b_index = port_index(b);

    return a_index == b_index && a->path && b->path ? strcmp(a->path, b->path)
                                                    : COMPARE(a_index, b_index);
}

/* The wildcard, being all zeros, comes first on its port. */
static int compare_sockets(const void *left, const void *right)
{
    const struct bound_socket *a = left;
    const struct bound_socket *b = right;
    int order = sockets_compare_ports(a, b);

    if (order || a->path)
        return order;
    if (a->ip.sa.sa_family == AF_INET)
        return COMPARE(a->ip.v4.sin_addr.s_addr, b->ip.v4.sin_addr.s_addr);
    order = memcmp(&a->ip.v6.sin6_addr, &b->ip.v6.sin6_addr, sizeof a->ip.v6.sin6_addr);
    return order ? order : COMPARE(a->ip.v6.sin6_scope_id, b->ip.v6.sin6_scope_id);
}

static int compare_sockets_stably(const void *left, const void *right)
{
    const struct bound_socket *a = left;
    const struct bound_socket *b = right;
    int order = compare_sockets(a, b);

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
        entry->path = real_socket_path(table->errors, address->name);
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

static void sort_sockets(struct socket_table *table)
{
    qsort(table->sockets, table->socket_count, sizeof(struct bound_socket), compare_sockets_stably);
    for (size_t i = 0; i < table->socket_count; i++)
        table->starts[port_index(&table->sockets[i]) + 1]++;
    for (size_t i = 0; i < INDEXES; i++)
        table->starts[i + 1] += table->starts[i];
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
    table->starts = errors_allocated(table->errors, calloc(INDEXES + 1, sizeof(uint32_t)));
    if (!table->entries || !table->sockets || !table->starts)
        return false;
    for (size_t index = 0; (draft = draft_at(reader, index)); index++) {
        for (size_t i = 0; i < draft->endpoint->listen_count; i++)
            add_entry(table, draft, i);
    }
    sort_sockets(table);
    return !table->errors->out_of_memory;
}

void sockets_clear(struct socket_table *table)
{
    for (size_t i = 0; i < table->entry_count; i++)
        free(table->entries[i].path);
    free(table->entries);
    free(table->sockets);
    free(table->starts);
}

static const struct bound_socket *find(const struct socket_table *table,
                                       const struct bound_socket *wanted)
{
    const uint32_t *start = &table->starts[port_index(wanted)];
    const struct bound_socket *first = &table->sockets[start[0]];

    if (start[0] == start[1])
        return NULL;
    if (ip_is_wildcard(&first->ip) && ip_is_loopback(&wanted->ip))
        return first;
    return bsearch(wanted, first, start[1] - start[0], sizeof *wanted, compare_sockets);
}

const struct bound_socket *sockets_find(const struct socket_table *table,
                                        const struct address *upstream, unsigned offset, bool udp)
{
    struct bound_socket wanted = {.udp = udp, .ip = upstream->ip};

    if (upstream->kind == ADDRESS_IP) {
        ip_set_port(&wanted.ip, (uint16_t)(upstream->port + offset));
        return find(table, &wanted);
    }
    if (upstream->kind != ADDRESS_UNIX)
        return NULL;

    char *path = real_socket_path(table->errors, upstream->name);
    wanted.path = path;
    const struct bound_socket *found = path ? find(table, &wanted) : NULL;
    free(path);
    return found;
}

static int compare_names(const void *left, const void *right)
{
    const struct draft *a = *(const struct draft *const *)left;
    const struct draft *b = *(const struct draft *const *)right;
    int order = strcmp(a->endpoint->name, b->endpoint->name);

    return order ? order : COMPARE(a, b);
}

static void check_names(struct reader *reader)
{
    const struct draft **named = calloc(reader->draft_count, sizeof(struct draft *));
    size_t count = 0;

    if (!errors_allocated(&reader->errors, named))
        return;
    for (size_t i = 0; i < reader->draft_count; i++) {
        if (reader->drafts[i].endpoint->name)
            named[count++] = &reader->drafts[i];
    }
    qsort(named, count, sizeof(struct draft *), compare_names);

    for (size_t first = 0, i = 1; i < count; i++) {
        if (strcmp(draft_label(named[first]), draft_label(named[i])) != 0)
            first = i;
        else
            errors_add(&reader->errors, draft_place(named[i], named[i]->name_line),
                       "the name is already used at %.512s:%u; give each endpoint its own, with "
                       "name = \"NAME\";",
                       named[first]->file, named[first]->name_line);
    }
    free(named);
}

static void report_clash(struct socket_table *table, const struct bound_socket *a,
                         const struct bound_socket *b)
{
    struct entry *later = a->entry > b->entry ? a->entry : b->entry;
    const struct entry *earlier = a->entry > b->entry ? b->entry : a->entry;
    char port[32] = "";

    if (later->clash_reported)
        return;
    later->clash_reported = true;
    if (!a->path)
        snprintf(port, sizeof port, " on %s port %u", a->udp ? "udp" : "tcp", ip_port(&a->ip));
    errors_add(table->errors, draft_place(later->draft, later->line),
               "%s: \"%.200s\" clashes%s with \"%.200s\" of %s \"%.200s\" at %.512s:%u; give "
               "each its own %s",
               later->draft->is_service ? draft_label(later->draft) : "listen",
               later->address->text, port, earlier->address->text,
               earlier->draft->is_service ? "key" : "endpoint", draft_label(earlier->draft),
               earlier->draft->file, earlier->line, a->path ? "socket" : "address or port");
}

static void check_clashes(struct socket_table *table)
{
    const struct bound_socket *holder = &table->sockets[0];

    for (size_t i = 1; i < table->socket_count; i++) {
        const struct bound_socket *socket = &table->sockets[i];

        if (sockets_compare_ports(holder, socket) == 0 &&
            (holder->path || ip_covers(&holder->ip, &socket->ip)))
            report_clash(table, holder, socket);
        else
            holder = socket;
    }
}

void validate_conflicts(struct reader *reader)
{
    struct socket_table table;

    if (reader->draft_count == 0 || errors_full(&reader->errors))
        return;
    check_names(reader);
    if (sockets_fill(&table, reader)) {
        check_clashes(&table);
        validate_loops(reader, &table);
    }
    sockets_clear(&table);
}
