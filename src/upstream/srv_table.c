#include "upstream/srv_table.h"

#include <stdlib.h>
#include <strings.h>

static int compare_with_name(const void *name, const void *element)
{
    return strcasecmp(name, (*(struct srv *const *)element)->placeholder->address.text);
}

static int compare_names(const void *left, const void *right)
{
    return compare_with_name((*(struct srv *const *)left)->placeholder->address.text, right);
}

struct srv *srv_table_find(const struct srv_table *table, const char *name)
{
    struct srv **found =
        table ? bsearch(name, table->by_name, table->count, sizeof(struct srv *), compare_with_name)
              : NULL;

    return found ? *found : NULL;
}

static bool add_names(struct srv_table *table, const char *endpoint_name,
                      const struct route_config *route, const struct srv_table *previous)
{
    for (size_t i = 0; i < route->upstream_count; i++) {
        const struct address *name = &route->upstreams[i].address;
        if (!route->upstreams[i].is_srv)
            continue;
        struct srv *srv = srv_table_find(previous, name->text);
        srv = srv ? srv_hold(srv) : srv_create(endpoint_name, name);
        if (!srv)
            return false;
        table->by_name[table->count++] = srv;
    }
    return true;
}

static void sort_and_drop_repeats(struct srv_table *table)
{
    size_t kept = 1;

    qsort(table->by_name, table->count, sizeof(struct srv *), compare_names);
    for (size_t i = 1; i < table->count; i++) {
        if (compare_names(&table->by_name[kept - 1], &table->by_name[i]) == 0)
            srv_release(table->by_name[i]);
        else
            table->by_name[kept++] = table->by_name[i];
    }
    table->count = kept;
}

bool srv_table_create(const struct endpoint_config *config, const struct srv_table *previous,
                      struct srv_table **table)
{
    size_t room = 0;

    *table = NULL;
    for (size_t route = 0; route < config->route_count; route++)
        for (size_t i = 0; i < config->routes[route].upstream_count; i++)
            room += config->routes[route].upstreams[i].is_srv;
    if (room == 0)
        return true;

    struct srv_table *created = calloc(1, sizeof *created + room * sizeof(struct srv *));
    bool whole = created;
    for (size_t route = 0; route < config->route_count && whole; route++)
        whole = add_names(created, config->name, &config->routes[route], previous);
    if (!whole) {
        srv_table_destroy(created);
        return false;
    }
    sort_and_drop_repeats(created);
    *table = created;
    return true;
}

void srv_table_destroy(struct srv_table *table)
{
    for (size_t i = 0; table && i < table->count; i++)
        srv_release(table->by_name[i]);
    free(table);
}

unsigned srv_table_version(const struct srv_table *table)
{
    unsigned sum = 0;

    for (size_t i = 0; table && i < table->count; i++)
        sum += table->by_name[i]->version;
    return sum;
}

static bool has_address(const struct expanded_route *expanded, const struct address *address)
{
    for (size_t i = 0; i < expanded->count; i++)
        if (strcasecmp(expanded->upstreams[i].address.text, address->text) == 0)
            return true;
    return false;
}

static void add_members(struct expanded_route *expanded, struct srv *srv,
                        const struct upstream_config *written)
{
    if (!expanded->first)
        expanded->first = srv;
    for (unsigned i = 0; i < srv->member_count; i++) {
        const struct srv_member *member = &srv->members[i];
        if (has_address(expanded, &member->address))
            continue;
        if (expanded->count == BOUND_UPSTREAMS) {
            expanded->cut = srv;
            return;
        }
        expanded->upstreams[expanded->count++] = (struct upstream_config){
            .address = member->address,
            .weight = member->record.weight,
            .max_sessions = written->max_sessions,
            .backup = written->backup || member->record.priority > srv->members[0].record.priority,
        };
    }
}

/* The upstreams that are written out come first, so no record can displace one. */
void srv_table_expand(const struct srv_table *table, const struct route_config *route,
                      struct expanded_route *expanded)
{
    const struct upstream_config *end = route->upstreams + route->upstream_count;

    expanded->count = 0;
    expanded->first = expanded->cut = NULL;
    for (const struct upstream_config *each = route->upstreams; each < end; each++)
        if (!each->is_srv)
            expanded->upstreams[expanded->count++] = *each;
    for (const struct upstream_config *each = route->upstreams; each < end; each++)
        if (each->is_srv)
            add_members(expanded, srv_table_find(table, each->address.text), each);
}
