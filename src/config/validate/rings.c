/*
 * Tarjan's search for strongly connected components. A sender leads to its links, a link to its
 * sockets, and a socket to its sender. The sockets are the leaves of a segment tree, through which
 * a link reaches a run of any length by a few edges.
 *
 * With n sockets, vertex 0 stands for none, vertex i below n has the children 2i and 2i + 1, and
 * the sockets start at n. The senders follow them, and the links come last.
 */
#include "config/validate/rings.h"

#include <stdlib.h>
#include <sys/param.h>

struct vertex {
    size_t next; /* with `end`, the vertices still to follow */
    size_t end;
    size_t order; /* of its first visit; 0 before that */
    size_t low;   /* the earliest order that it reaches; once closed, that of its component */
    size_t from;
    size_t below; /* on the stack of open vertices */
    bool closed;
};

struct graph {
    struct vertex *vertices;
    size_t first_sender;
    size_t first_link;
    size_t visits;
    size_t top; /* of the stack */
};

static void add_edges(struct graph *graph, const struct links *links, const struct reader *reader,
                      const struct socket_table *table)
{
    struct vertex *vertices = graph->vertices;
    size_t n = table->socket_count;

    for (size_t i = 1; i < n; i++)
        vertices[i] = (struct vertex){.next = 2 * i, .end = 2 * i + 2};
    for (size_t i = 0, sender; i < n; i++) {
        if (links_sender_of(reader, &table->sockets[i], &sender)) {
            vertices[n + i].next = graph->first_sender + sender;
            vertices[n + i].end = vertices[n + i].next + 1;
        }
    }
    for (size_t i = 0; i < links->count; i++) {
        const struct link *link = &links->items[i];
        struct vertex *sender = &vertices[graph->first_sender + link->sender];
        size_t own = graph->first_link + i;

        vertices[own] = (struct vertex){.next = n + link->run.first, .end = n + link->run.end};
        if (sender->end == 0)
            sender->next = own;
        sender->end = own + 1;
    }
}

/* Returns 0 after the last. A link takes a parent in place of each pair of siblings. */
static size_t take_edge(struct graph *graph, size_t index)
{
    struct vertex *vertex = &graph->vertices[index];

    for (; vertex->next < vertex->end; vertex->next /= 2, vertex->end /= 2) {
        if (index < graph->first_link || vertex->next % 2)
            return vertex->next++;
        if (vertex->end % 2)
            return --vertex->end;
    }
    return 0;
}

static void enter(struct graph *graph, size_t index, size_t from)
{
    struct vertex *vertex = &graph->vertices[index];

    vertex->order = vertex->low = ++graph->visits;
    vertex->from = from;
    vertex->below = graph->top;
    graph->top = index;
}

static void leave(struct graph *graph, const struct vertex *vertex)
{
    struct vertex *from = &graph->vertices[vertex->from];

    if (vertex->low < vertex->order) {
        from->low = MIN(from->low, vertex->low);
        return;
    }
    while (!vertex->closed) {
        struct vertex *member = &graph->vertices[graph->top];

        member->closed = true;
        member->low = vertex->order;
        graph->top = member->below;
    }
}

static void explore(struct graph *graph, size_t index)
{
    enter(graph, index, 0);
    while (index) {
        struct vertex *vertex = &graph->vertices[index];
        size_t to = take_edge(graph, index);

        if (!to) {
            leave(graph, vertex);
            index = vertex->from;
        } else if (graph->vertices[to].order == 0) {
            enter(graph, to, index);
            index = to;
        } else if (!graph->vertices[to].closed) {
            vertex->low = MIN(vertex->low, graph->vertices[to].order);
        }
    }
}

void rings_filter(struct links *links, struct reader *reader, const struct socket_table *table)
{
    struct graph graph = {.first_sender = 2 * table->socket_count};
    size_t kept = 0;

    graph.first_link = graph.first_sender + 2 * reader->draft_count;
    graph.vertices = calloc(graph.first_link + links->count, sizeof *graph.vertices);
    if (!errors_allocated(&reader->errors, graph.vertices))
        return;
    add_edges(&graph, links, reader, table);

    for (size_t i = 0; i < links->count; i++) {
        size_t sender = graph.first_sender + links->items[i].sender;

        if (graph.vertices[sender].order == 0)
            explore(&graph, sender);
        if (graph.vertices[sender].low == graph.vertices[graph.first_link + i].low)
            links->items[kept++] = links->items[i];
    }
    links->count = kept;
    free(graph.vertices);
}
