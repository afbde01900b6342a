/*
 * A depth-first search, in which meeting a node of the current path is a loop. A socket's node
 * follows the upstreams that are ranges, and then its endpoint's hub. The hub follows the other
 * upstreams, which lead to the same place from every socket, so each of them is looked up once.
 */
#include "config/validate/loops.h"

#include <stdlib.h>

enum mark {
    VISIT_NONE,
    VISIT_ON_PATH,
    VISIT_DONE
};

struct node {
    enum mark mark;
    const struct bound_socket *socket; /* of a hub: the socket that first led to it */
    struct node *from;
    struct node *to;
    const struct upstream_config *via; /* what leads to `to`, unless that is a hub */
    size_t route;                      /* with `upstream`, the next to follow */
    size_t upstream;
};

struct search {
    struct reader *reader;
    const struct socket_table *table;
    struct node *nodes; /* one for each socket */
    struct node *hubs;  /* for tcp and for udp of each draft */
};

static const struct draft *draft_of(const struct node *node)
{
    return node->socket->entry->draft;
}

/* `node` is on a loop. */
static void report(struct search *search, const struct node *node)
{
    if (node->to >= search->hubs)
        node = node->to;

    struct reader *reader = search->reader;
    struct draft *draft = &reader->drafts[draft_of(node) - reader->drafts];
    const struct entry *next = node->to->socket->entry;
    struct place place = draft_place(draft, node->via->line);

    if (draft->loop_reported)
        return;
    draft->loop_reported = true;
    if (next->draft == draft)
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

/* Moves node->to on to the next socket that the node forwards to. Returns whether there is one. */
static bool follow_upstream(struct search *search, struct node *node)
{
    const struct bound_socket *socket = node->socket;
    const struct endpoint_config *endpoint = draft_of(node)->endpoint;
    bool is_hub = node >= search->hubs;
    unsigned offset = is_hub ? 0 : (unsigned)ip_port(&socket->ip) - socket->entry->address->port;

    for (; node->route < endpoint->route_count; node->route++, node->upstream = 0) {
        const struct route_config *route = &endpoint->routes[node->route];

        while (node->upstream < route->upstream_count) {
            const struct upstream_config *upstream = &route->upstreams[node->upstream++];
            unsigned ports = upstream->address.port_count;

            if ((ports == 1) != is_hub || offset >= ports)
                continue;
            const struct bound_socket *found =
                sockets_find(search->table, &upstream->address, offset, socket->udp);
            if (found && found->entry->draft->endpoint->route_count > 0) {
                node->via = upstream;
                node->to = &search->nodes[found - search->table->sockets];
                return true;
            }
        }
    }
    return false;
}

/* The same, with the hub after a socket's last upstream. */
static bool advance(struct search *search, struct node *node)
{
    if (node->to && node->to >= search->hubs)
        return false;
    if (follow_upstream(search, node))
        return true;
    if (node >= search->hubs)
        return false;

    node->to = &search->hubs[2 * (draft_of(node) - search->reader->drafts) + node->socket->udp];
    if (!node->to->socket)
        node->to->socket = node->socket;
    return true;
}

static void explore(struct search *search, struct node *node)
{
    node->mark = VISIT_ON_PATH;
    while (node) {
        if (!advance(search, node)) {
            node->mark = VISIT_DONE;
            node = node->from;
        } else if (node->to < search->hubs && draft_of(node->to) == draft_of(node)) {
            report(search, node);
        } else if (node->to->mark == VISIT_ON_PATH) {
            report(search, node->to);
        } else if (node->to->mark == VISIT_NONE) {
            node->to->from = node;
            node = node->to;
            node->mark = VISIT_ON_PATH;
        }
    }
}

void validate_loops(struct reader *reader, const struct socket_table *table)
{
    struct node *nodes = calloc(table->socket_count + 2 * reader->draft_count, sizeof *nodes);

    if (!errors_allocated(&reader->errors, nodes))
        return;
    struct search search = {reader, table, nodes, nodes + table->socket_count};

    for (size_t i = 0; i < table->socket_count; i++)
        nodes[i].socket = &table->sockets[i];
    for (size_t i = 0; i < table->socket_count; i++) {
        if (nodes[i].mark == VISIT_NONE && draft_of(&nodes[i])->endpoint->route_count > 0)
            explore(&search, &nodes[i]);
    }
    free(nodes);
}
