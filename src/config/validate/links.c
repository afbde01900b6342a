#include "config/validate/links.h"

#include <stdlib.h>

static void add_link(struct links *links, struct errors *errors, struct link link)
{
    if (link.run.first == link.run.end)
        return;
    /* The capacity is a power of two. */
    if ((links->count & (links->count - 1)) == 0) {
        size_t capacity = links->count ? 2 * links->count : 1;
        struct link *items = reallocarray(links->items, capacity, sizeof *items);

        if (!errors_allocated(errors, items))
            return;
        links->items = items;
    }
    links->items[links->count++] = link;
}

static void add_upstream(struct links *links, const struct socket_table *table, size_t sender,
                         const struct upstream_config *upstream)
{
    const struct address *address = &upstream->address;
    char *path =
        address->kind == ADDRESS_UNIX ? sockets_real_path(table->errors, address->name) : NULL;
    struct bound_socket wanted = {.udp = sender % 2, .ip = address->ip, .path = path};
    struct link link = {.sender = sender, .upstream = upstream};

    if (path || address->kind == ADDRESS_IP) {
        link.run = sockets_find(table, &wanted, address->port_count);
        add_link(links, table->errors, link);
    }
    if (ip_is_loopback(&address->ip)) {
        link.run = sockets_find_wildcard(table, &wanted, address->port_count);
        add_link(links, table->errors, link);
    }
    free(path);
}

static int compare_effects(const struct link *a, const struct link *b)
{
    const struct address *a_address = &a->upstream->address;
    const struct address *b_address = &b->upstream->address;

    if (a->sender != b->sender)
        return COMPARE(a->sender, b->sender);
    if (a_address->port_count != b_address->port_count)
        return COMPARE(a_address->port_count, b_address->port_count);
    if (a_address->port != b_address->port)
        return COMPARE(a_address->port, b_address->port);
    return COMPARE(a->run.first, b->run.first);
}

static int compare_links(const void *left, const void *right)
{
    const struct link *a = left;
    const struct link *b = right;
    int order = compare_effects(a, b);

    return order ? order : COMPARE(a->upstream->line, b->upstream->line);
}

static void drop_repeats(struct links *links)
{
    size_t kept = 1;

    qsort(links->items, links->count, sizeof *links->items, compare_links);
    for (size_t i = 1; i < links->count; i++) {
        if (compare_effects(&links->items[kept - 1], &links->items[i]) != 0)
            links->items[kept++] = links->items[i];
    }
    links->count = kept;
}

void links_fill(struct links *links, struct reader *reader, const struct socket_table *table)
{
    for (size_t sender = 0; sender < 2 * reader->draft_count; sender++) {
        const struct endpoint_config *endpoint = reader->drafts[sender / 2].endpoint;

        if (!(sender % 2 ? endpoint->udp : endpoint->tcp))
            continue;
        for (size_t r = 0; r < endpoint->route_count; r++) {
            if (!(sender % 2 ? endpoint->routes[r].udp : endpoint->routes[r].tcp))
                continue;
            for (size_t i = 0; i < endpoint->routes[r].upstream_count; i++)
                add_upstream(links, table, sender, &endpoint->routes[r].upstreams[i]);
        }
    }
    if (links->count > 0)
        drop_repeats(links);
}

bool links_sender_of(const struct reader *reader, const struct bound_socket *socket, size_t *sender)
{
    const struct draft *draft = socket->entry->draft;

    if (draft->endpoint->route_count == 0)
        return false;
    *sender = 2 * (size_t)(draft - reader->drafts) + socket->udp;
    return true;
}
