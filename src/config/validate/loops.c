/*
 * A depth-first search along the links that are on rings, in which meeting a node of the current
 * path is a loop. A sender has a node for each offset in its ranges of ports. That node follows the
 * links that are ranges, and then the sender's hub. The hub follows the other links, which lead to
 * the same place from every port.
 */
#include "config/validate/loops.h"

#include "config/validate/rings.h"

#include <stdlib.h>
#include <sys/param.h>

enum mark {
    VISIT_NONE,
    VISIT_ON_PATH,
    VISIT_DONE
};

struct node {
    enum mark mark;
    unsigned offset;
    struct draft *draft;
    const struct link *next; /* with `end`, the links still to follow */
    const struct link *end;
    struct node *hub; /* NULL in a hub, and once it has been followed */
    struct node *from;
    struct node *to;
    const struct upstream_config *via; /* what leads to `to`, or NULL if that is the hub */
    const struct entry *arrival;       /* what `via` reaches */
};

struct search {
    struct reader *reader;
    const struct socket_table *table;
    struct node *nodes;
    size_t node_count;
    struct node **hubs; /* by sender, or NULL; each is followed by the nodes of its offsets */
};

/* `node` is on a loop. */
static void report(struct reader *reader, const struct node *node)
{
    if (node->draft->on_loop)
        return;
    if (!node->via)
        node = node->to;

    const struct entry *next = node->arrival;
    struct place place = draft_place(node->draft, node->via->line);

    if (node->via->file)
        place.file = node->via->file;
    if (next->draft == node->draft)
        errors_add(&reader->errors, place,
                   "forward: \"%.200s\" is the endpoint's own address \"%.200s\", so traffic "
                   "would loop; forward to another address or port",
                   node->via->address.text, next->address->text);
    else
        errors_add(&reader->errors, place,
                   "forward: \"%.200s\" is endpoint \"%.200s\" at %.512s:%u, which leads back "
                   "here, so traffic would loop; forward one of them elsewhere",
                   node->via->address.text, draft_label(next->draft), next->draft->file,
                   next->line);
}

/* Reports the loop from `first` to `last`, and takes its endpoints out of the search. */
static void close_loop(struct reader *reader, struct node *first, const struct node *last)
{
    report(reader, first);
    for (; first != last; first = first->to)
        first->draft->on_loop = true;
    last->draft->on_loop = true;
}

static int compare_port(const void *port, const void *socket)
{
    return COMPARE(*(const unsigned *)port, ip_port(&((const struct bound_socket *)socket)->ip));
}

/* The link's socket on `port`, or NULL. Most runs have no gaps, and need no search. */
static const struct bound_socket *find_port(const struct socket_table *table,
                                            const struct link *link, unsigned port)
{
    const struct bound_socket *first = &table->sockets[link->run.first];
    size_t count = link->run.end - link->run.first;
    unsigned index = port - ip_port(&first->ip);

    if (index < count && ip_port(&first[index].ip) == port)
        return &first[index];
    if (port < ip_port(&first->ip) || port > ip_port(&first[count - 1].ip))
        return NULL;
    return bsearch(&port, first, count, sizeof *first, compare_port);
}

/* Moves node->to on to the next node that it leads to. Returns whether there is one. */
static bool advance(struct search *search, struct node *node)
{
    if (node->draft->on_loop)
        return false;
    while (node->next < node->end) {
        const struct link *link = node->next++;
        unsigned port = link->upstream->address.port + node->offset;
        const struct bound_socket *socket = find_port(search->table, link, port);
        size_t sender;

        if (socket && links_sender_of(search->reader, socket, &sender) && search->hubs[sender]) {
            node->to = search->hubs[sender] + 1 + (port - socket->entry->address->port);
            node->via = link->upstream;
            node->arrival = socket->entry;
            return true;
        }
    }
    node->to = node->hub;
    node->via = NULL;
    node->hub = NULL;
    return node->to;
}

static void explore(struct search *search, struct node *node)
{
    node->mark = VISIT_ON_PATH;
    while (node) {
        if (!advance(search, node)) {
            node->mark = VISIT_DONE;
            node = node->from;
        } else if (node->via && node->to->draft == node->draft) {
            close_loop(search->reader, node, node);
        } else if (node->to->mark == VISIT_ON_PATH) {
            close_loop(search->reader, node->to, node);
        } else if (node->to->mark == VISIT_NONE) {
            node->to->from = node;
            node = node->to;
            node->mark = VISIT_ON_PATH;
        }
    }
}

/* Adds the nodes of the sender of `first`. Returns the end of that sender's links. */
static const struct link *add_sender(struct search *search, const struct link *first,
                                     const struct link *limit)
{
    struct draft *draft = &search->reader->drafts[first->sender / 2];
    struct node *hub = &search->nodes[search->node_count++];
    const struct link *ranges = first;
    const struct link *end = first;
    unsigned offsets = 0;

    for (; end < limit && end->sender == first->sender; end++)
        ranges += end->upstream->address.port_count == 1;
    for (size_t i = 0; i < draft->endpoint->listen_count; i++)
        offsets = MAX(offsets, draft->endpoint->listen[i].port_count);

    *hub = (struct node){.draft = draft, .next = first, .end = ranges};
    search->hubs[first->sender] = hub;
    for (unsigned i = 0; i < offsets; i++)
        search->nodes[search->node_count++] =
            (struct node){.offset = i, .draft = draft, .next = ranges, .end = end, .hub = hub};
    return end;
}

static void search_links(struct reader *reader, const struct socket_table *table,
                         const struct links *links)
{
    size_t senders = 2 * reader->draft_count;
    const struct link *limit = links->items + links->count;
    struct search search = {
        .reader = reader,
        .table = table,
        .nodes = calloc(table->socket_count + senders, sizeof(struct node)),
        .hubs = calloc(senders, sizeof(struct node *)),
    };

    if (search.nodes && search.hubs) {
        for (const struct link *link = links->items; link < limit;)
            link = add_sender(&search, link, limit);
    } else {
        reader->errors.out_of_memory = true;
    }
    for (size_t i = 0; i < search.node_count; i++) {
        if (search.nodes[i].mark == VISIT_NONE)
            explore(&search, &search.nodes[i]);
    }
    free(search.nodes);
    free(search.hubs);
}

void validate_loops(struct reader *reader, const struct socket_table *table)
{
    struct links links = {0};

    links_fill(&links, reader, table);
    if (links.count > 0)
        rings_filter(&links, reader, table);
    if (links.count > 0)
        search_links(reader, table, &links);
    free(links.items);
}
