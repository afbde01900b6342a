#include "config/validate/conflicts.h"

#include "config/validate/loops.h"
#include "config/validate/sockets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    char line[16] = "";

    if (later->clash_reported)
        return;
    later->clash_reported = true;
    if (!a->path)
        snprintf(port, sizeof port, " on %s port %u", a->udp ? "udp" : "tcp", ip_port(&a->ip));
    if (earlier->line > 0)
        snprintf(line, sizeof line, ":%u", earlier->line);
    errors_add(table->errors, draft_place(later->draft, later->line),
               "%s: \"%.200s\" clashes%s with \"%.200s\" of %s \"%.200s\" at %.512s%s; give "
               "each its own %s",
               later->draft->is_service ? draft_label(later->draft) : "listen",
               later->address->text, port, earlier->address->text,
               earlier->draft->is_service ? "key" : "endpoint", draft_label(earlier->draft),
               earlier->draft->file, line, a->path ? "socket" : "address or port");
}

/* A port belongs to the first wildcard on it, or else to the first socket of each host. */
static void check_clashes(struct socket_table *table)
{
    for (size_t i = 0; i < table->socket_count; i++) {
        const struct bound_socket *socket = &table->sockets[i];
        struct socket_run holders = sockets_find_wildcard(table, socket, 1);

        if (holders.first == holders.end)
            holders = sockets_find(table, socket, 1);
        if (holders.first != i)
            report_clash(table, &table->sockets[holders.first], socket);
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
