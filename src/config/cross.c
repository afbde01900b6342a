#include "config/cross.h"

#include "config/bounds.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* One address of one endpoint's `listen`. */
struct entry {
    const struct draft *draft;
    size_t index;
    char *path; /* of a unix socket, with links in its directory followed; or systemd:FDNAME */
    bool clash_reported;
    bool loop_reported;
};

/* One socket that an entry binds. */
struct binding {
    bool udp;
    union ip ip;
    const char *path; /* or NULL */
    struct entry *entry;
    struct binding *next; /* where it forwards to, if arknetd listens there */
    size_t walk;          /* the search for loops that first came by; 0 for none */
};

struct table {
    struct problems *problems;
    struct entry *entries;
    size_t entry_count;
    struct binding *bindings;
    size_t binding_count;
};

static const char *label(const struct draft *draft)
{
    return draft->endpoint->name ? draft->endpoint->name : draft->endpoint->listen[0].text;
}

static struct place place_at(const struct draft *draft, unsigned line)
{
    return (struct place){draft->file, line, line > 0 && !draft->is_service ? label(draft) : NULL};
}

static const struct address *address_of(const struct entry *entry)
{
    return &entry->draft->endpoint->listen[entry->index];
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

    if (!problems_allocated(&reader->problems, named))
        return;
    for (size_t i = 0; i < reader->draft_count; i++) {
        if (reader->drafts[i].endpoint->name)
            named[count++] = &reader->drafts[i];
    }
    qsort(named, count, sizeof(struct draft *), compare_names);

    for (size_t first = 0, i = 1; i < count; i++) {
        if (strcmp(label(named[first]), label(named[i])) != 0)
            first = i;
        else
            problems_add(&reader->problems, place_at(named[i], named[i]->name_line),
                         "the name is already used at %.512s:%u; give each endpoint its own, with "
                         "name = \"NAME\";",
                         named[first]->file, named[first]->name_line);
    }
    free(named);
}

/* Gives /var/run/a and /run/a one form. A directory that is not there yet stays as written. */
static char *real_socket_path(struct problems *problems, const char *path)
{
    char *directory = file_directory(path);
    char *real = NULL;

    if (directory)
        real = file_join(directory, strrchr(path, '/') + 1);
    else if (errno != ENOMEM)
        real = strdup(path);
    free(directory);
    return problems_allocated(problems, real);
}

/* Sockets that compare equal here share a port, and clash unless their hosts differ. */
static int compare_ports(const struct binding *a, const struct binding *b)
{
    if (a->udp != b->udp)
        return COMPARE(a->udp, b->udp);
    if (a->path || b->path)
        return a->path && b->path ? strcmp(a->path, b->path) : COMPARE(!a->path, !b->path);
    if (a->ip.sa.sa_family != b->ip.sa.sa_family)
        return COMPARE(a->ip.sa.sa_family, b->ip.sa.sa_family);
    return (int)ip_port(&a->ip) - (int)ip_port(&b->ip);
}

/* The wildcard, being all zeros, comes first on its port. */
static int compare_sockets(const void *left, const void *right)
{
    const struct binding *a = left;
    const struct binding *b = right;
    int order = compare_ports(a, b);

    if (order || a->path)
        return order;
    if (a->ip.sa.sa_family == AF_INET)
        return COMPARE(a->ip.v4.sin_addr.s_addr, b->ip.v4.sin_addr.s_addr);
    order = memcmp(&a->ip.v6.sin6_addr, &b->ip.v6.sin6_addr, sizeof a->ip.v6.sin6_addr);
    return order ? order : COMPARE(a->ip.v6.sin6_scope_id, b->ip.v6.sin6_scope_id);
}

static int compare_bindings(const void *left, const void *right)
{
    const struct binding *a = left;
    const struct binding *b = right;
    int order = compare_sockets(a, b);

    return order ? order : COMPARE(a->entry, b->entry);
}

static union ip wildcard(sa_family_t family)
{
    union ip ip = {0};

    ip.sa.sa_family = family;
    return ip;
}

static void add_ports(struct table *table, struct entry *entry, union ip ip)
{
    const struct endpoint_config *endpoint = entry->draft->endpoint;
    const struct address *address = address_of(entry);

    for (unsigned i = 0; i < address->port_count; i++) {
        struct binding binding = {.ip = ip, .path = entry->path, .entry = entry};

        ip_set_port(&binding.ip, (uint16_t)(address->port + i));
        if (endpoint->tcp)
            table->bindings[table->binding_count++] = binding;
        binding.udp = true;
        if (endpoint->udp && address->kind != ADDRESS_UNIX)
            table->bindings[table->binding_count++] = binding;
    }
}

static void add_entry(struct table *table, const struct draft *draft, size_t index)
{
    struct entry *entry = &table->entries[table->entry_count++];
    const struct address *address = &draft->endpoint->listen[index];

    *entry = (struct entry){.draft = draft, .index = index};
    if (address->kind == ADDRESS_UNIX)
        entry->path = real_socket_path(table->problems, address->name);
    if (address->kind == ADDRESS_SYSTEMD)
        entry->path = problems_allocated(table->problems, strdup(address->text));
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

/* Returns whether there is a complete table with anything in it. */
static bool fill_table(struct table *table, const struct reader *reader)
{
    const struct draft *draft;
    size_t entries = 0;
    size_t sockets = 0;

    for (size_t index = 0; (draft = draft_at(reader, index)); index++) {
        const struct endpoint_config *endpoint = draft->endpoint;
        size_t protocols = (size_t)endpoint->tcp + endpoint->udp;

        for (size_t i = 0; i < endpoint->listen_count; i++, entries++) {
            const struct address *address = &endpoint->listen[i];

            sockets += protocols * address->port_count * (address->kind == ADDRESS_ANY ? 2 : 1);
            if (sockets > BOUND_SOCKETS) {
                problems_add(table->problems, place_at(draft, draft->listen_lines[i]),
                             "listen: too many sockets; use at most %d in all, counting each port, "
                             "protocol and family",
                             BOUND_SOCKETS);
                return false;
            }
        }
    }
    if (sockets == 0)
        return false;

    table->entries = problems_allocated(table->problems, calloc(entries, sizeof(struct entry)));
    table->bindings = problems_allocated(table->problems, calloc(sockets, sizeof(struct binding)));
    if (!table->entries || !table->bindings)
        return false;
    for (size_t index = 0; (draft = draft_at(reader, index)); index++) {
        for (size_t i = 0; i < draft->endpoint->listen_count; i++)
            add_entry(table, draft, i);
    }
    qsort(table->bindings, table->binding_count, sizeof(struct binding), compare_bindings);
    return !table->problems->out_of_memory;
}

static void report_clash(struct table *table, const struct binding *a, const struct binding *b)
{
    struct entry *later = a->entry > b->entry ? a->entry : b->entry;
    const struct entry *earlier = a->entry > b->entry ? b->entry : a->entry;
    char port[32] = "";

    if (later->clash_reported)
        return;
    later->clash_reported = true;
    if (!a->path)
        snprintf(port, sizeof port, " on %s port %u", a->udp ? "udp" : "tcp", ip_port(&a->ip));
    problems_add(table->problems, place_at(later->draft, later->draft->listen_lines[later->index]),
                 "%s: \"%.200s\" clashes%s with \"%.200s\" of %s \"%.200s\" at %.512s:%u; give "
                 "each its own %s",
                 later->draft->is_service ? label(later->draft) : "listen", address_of(later)->text,
                 port, address_of(earlier)->text, earlier->draft->is_service ? "key" : "endpoint",
                 label(earlier->draft), earlier->draft->file,
                 earlier->draft->listen_lines[earlier->index],
                 a->path ? "socket" : "address or port");
}

static void check_clashes(struct table *table)
{
    const struct binding *holder = &table->bindings[0];

    for (size_t i = 1; i < table->binding_count; i++) {
        const struct binding *binding = &table->bindings[i];

        if (compare_ports(holder, binding) == 0 &&
            (holder->path || ip_covers(&holder->ip, &binding->ip)))
            report_clash(table, holder, binding);
        else
            holder = binding;
    }
}

static struct binding *find(const struct table *table, const struct binding *wanted)
{
    return bsearch(wanted, table->bindings, table->binding_count, sizeof *wanted, compare_sockets);
}

static struct binding *find_next(const struct table *table, const struct binding *binding)
{
    const struct address *upstream = &binding->entry->draft->endpoint->upstream;
    struct binding wanted = {.udp = binding->udp, .ip = upstream->ip};

    if (!upstream->text)
        return NULL;
    if (upstream->kind == ADDRESS_UNIX) {
        char *path = real_socket_path(table->problems, upstream->name);
        wanted.path = path;
        struct binding *found = path ? find(table, &wanted) : NULL;
        free(path);
        return found;
    }

    unsigned offset = (unsigned)ip_port(&binding->ip) - address_of(binding->entry)->port;
    uint16_t port = (uint16_t)(upstream->port + offset % upstream->port_count);
    ip_set_port(&wanted.ip, port);
    struct binding *found = find(table, &wanted);
    if (found || !ip_is_loopback(&wanted.ip))
        return found;
    wanted.ip = wildcard(upstream->ip.sa.sa_family);
    ip_set_port(&wanted.ip, port);
    return find(table, &wanted);
}

static void report_loop(struct table *table, const struct binding *binding)
{
    const struct draft *draft = binding->entry->draft;
    const struct entry *next = binding->next->entry;
    struct place place = place_at(draft, draft->forward_line);
    struct entry *first = binding->entry - binding->entry->index;

    if (first->loop_reported)
        return;
    first->loop_reported = true;
    if (next->draft == draft)
        problems_add(table->problems, place,
                     "forward: \"%.200s\" is the endpoint's own address \"%.200s\", so traffic "
                     "would loop; forward to another address or port",
                     draft->endpoint->upstream.text, address_of(next)->text);
    else
        problems_add(table->problems, place,
                     "forward: \"%.200s\" is endpoint \"%.200s\" at %.512s:%u, which leads back "
                     "here, so traffic would loop; forward one of them elsewhere",
                     draft->endpoint->upstream.text, label(next->draft), next->draft->file,
                     next->draft->listen_lines[next->index]);
}

/* A socket forwards to at most one other, so a walk that meets its own mark has found a loop. */
static void check_loops(struct table *table)
{
    for (size_t i = 0; i < table->binding_count; i++) {
        struct binding *binding = &table->bindings[i];

        binding->next = find_next(table, binding);
        if (binding->next && binding->next->entry->draft == binding->entry->draft)
            report_loop(table, binding);
    }
    for (size_t i = 0; i < table->binding_count; i++) {
        struct binding *binding = &table->bindings[i];

        for (; binding && binding->walk == 0; binding = binding->next)
            binding->walk = i + 1;
        if (binding && binding->next && binding->walk == i + 1)
            report_loop(table, binding);
    }
}

void cross_check(struct reader *reader)
{
    struct table table = {.problems = &reader->problems};

    if (reader->draft_count == 0 || problems_full(&reader->problems))
        return;
    check_names(reader);
    if (fill_table(&table, reader)) {
        check_clashes(&table);
        check_loops(&table);
    }
    for (size_t i = 0; i < table.entry_count; i++)
        free(table.entries[i].path);
    free(table.entries);
    free(table.bindings);
}
