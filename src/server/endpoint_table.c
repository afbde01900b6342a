#include "server/endpoint_table.h"

#include <stdlib.h>
#include <string.h>

static int compare_with_name(const void *name, const void *element)
{
    return strcmp(name, (*(struct endpoint *const *)element)->config->name);
}

static int compare_names(const void *left, const void *right)
{
    return compare_with_name((*(struct endpoint *const *)left)->config->name, right);
}

static struct endpoint *search(struct endpoint *const *sorted, size_t count, const char *name)
{
    struct endpoint **found =
        bsearch(name, sorted, count, sizeof(struct endpoint *), compare_with_name);

    return found ? *found : NULL;
}

struct endpoint *endpoint_table_find(const struct endpoint_table *table, const char *name)
{
    return table ? search(table->by_name, table->count, name) : NULL;
}

static void sort_names(struct endpoint_table *table)
{
    memcpy(table->by_name, table->endpoints, table->count * sizeof(struct endpoint *));
    qsort(table->by_name, table->count, sizeof(struct endpoint *), compare_names);
}

/* One that is only now being removed may still admit a session. */
static bool keep_removed(struct endpoint_table *table, const struct endpoint_table *previous,
                         struct server_shared *shared)
{
    for (size_t i = 0; i < previous->count; i++) {
        const struct endpoint *old = previous->endpoints[i];
        if ((i >= previous->configured && stats_sessions(old->core->stats) == 0) ||
            search(table->by_name, table->configured, old->config->name))
            continue;
        struct endpoint *removed = endpoint_create_removed(old->config, old, shared);
        if (!removed)
            return false;
        table->endpoints[table->count++] = removed;
    }
    sort_names(table);
    return true;
}

static struct endpoint_table *allocate(size_t configured, size_t removed)
{
    size_t room = configured + removed;
    struct endpoint_table *table = calloc(1, sizeof *table + 2 * room * sizeof(struct endpoint *));

    if (table) {
        table->references = 1;
        table->configured = configured;
        table->by_name = table->endpoints + room;
    }
    return table;
}

struct endpoint_table *endpoint_table_with_removed(const struct endpoint_table *table,
                                                   struct endpoint *const *removed, size_t count)
{
    struct endpoint_table *copy =
        allocate(table->configured, table->count - table->configured + count);

    if (!copy)
        return NULL;
    for (; copy->count < table->count + count; copy->count++)
        copy->endpoints[copy->count] =
            endpoint_hold(copy->count < table->count ? table->endpoints[copy->count]
                                                     : removed[copy->count - table->count]);
    sort_names(copy);
    return copy;
}

size_t endpoint_table_position(const struct endpoint_table *table, const char *name)
{
    struct endpoint **found =
        bsearch(name, table->by_name, table->count, sizeof(struct endpoint *), compare_with_name);

    return (size_t)(found - table->by_name);
}

struct endpoint_table *endpoint_table_create(const struct config *config,
                                             const struct endpoint_table *previous,
                                             struct server_shared *shared)
{
    struct endpoint_table *table = allocate(config->endpoint_count, previous ? previous->count : 0);

    if (!table)
        return NULL;
    for (size_t i = 0; i < config->endpoint_count; i++) {
        struct endpoint_config *settings = config->endpoints[i];
        struct endpoint *endpoint =
            endpoint_create(settings, endpoint_table_find(previous, settings->name), shared);
        if (!endpoint) {
            endpoint_table_release(table);
            return NULL;
        }
        table->endpoints[table->count++] = endpoint;
    }
    sort_names(table);
    if (!previous || keep_removed(table, previous, shared))
        return table;
    endpoint_table_release(table);
    return NULL;
}

struct endpoint_table *endpoint_table_hold(struct endpoint_table *table)
{
    table->references++;
    return table;
}

void endpoint_table_release(struct endpoint_table *table)
{
    if (!table || --table->references > 0)
        return;
    for (size_t i = 0; i < table->count; i++)
        endpoint_release(table->endpoints[i]);
    free(table);
}
