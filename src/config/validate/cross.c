#include "config/validate/cross.h"

#include "config/validate/conflicts.h"
#include "config/validate/loops.h"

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

    if (!problems_allocated(&reader->problems, named))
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
            problems_add(&reader->problems, draft_place(named[i], named[i]->name_line),
                         "the name is already used at %.512s:%u; give each endpoint its own, with "
                         "name = \"NAME\";",
                         named[first]->file, named[first]->name_line);
    }
    free(named);
}

static void report_clash(struct sockets *table, const struct claim *a, const struct claim *b)
{
    struct entry *later = a->entry > b->entry ? a->entry : b->entry;
    const struct entry *earlier = a->entry > b->entry ? b->entry : a->entry;
    char port[32] = "";

    if (later->clash_reported)
        return;
    later->clash_reported = true;
    if (!a->path)
        snprintf(port, sizeof port, " on %s port %u", a->udp ? "udp" : "tcp", ip_port(&a->ip));
    problems_add(table->problems, draft_place(later->draft, later->line),
                 "%s: \"%.200s\" clashes%s with \"%.200s\" of %s \"%.200s\" at %.512s:%u; give "
                 "each its own %s",
                 later->draft->is_service ? draft_label(later->draft) : "listen",
                 later->address->text, port, earlier->address->text,
                 earlier->draft->is_service ? "key" : "endpoint", draft_label(earlier->draft),
                 earlier->draft->file, earlier->line, a->path ? "socket" : "address or port");
}

static void check_clashes(struct sockets *table)
{
    const struct claim *holder = &table->claims[0];

    for (size_t i = 1; i < table->claim_count; i++) {
        const struct claim *claim = &table->claims[i];

        if (sockets_compare_ports(holder, claim) == 0 &&
            (holder->path || ip_covers(&holder->ip, &claim->ip)))
            report_clash(table, holder, claim);
        else
            holder = claim;
    }
}

void cross_check(struct reader *reader)
{
    struct sockets table;

    if (reader->draft_count == 0 || problems_full(&reader->problems))
        return;
    check_names(reader);
    if (sockets_fill(&table, reader)) {
        check_clashes(&table);
        loops_check(reader, &table);
    }
    sockets_clear(&table);
}
