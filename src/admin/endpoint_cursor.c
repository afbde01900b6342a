#include "admin/endpoint_cursor.h"

#include "server/endpoint_table.h"

#include <stdlib.h>
#include <string.h>

bool endpoint_cursor_open(struct endpoint_cursor *cursor, struct server *server)
{
    struct endpoint_table *table = server_endpoints(server);
    size_t size = 1;

    for (size_t i = 0; i < table->count; i++)
        size += strlen(table->endpoints[i]->config->name) + 1;
    *cursor = (struct endpoint_cursor){
        .server = server,
        .names = malloc(size),
        .configured = table->configured,
        .count = table->count,
    };
    char *end = cursor->names;
    for (size_t i = 0; end && i < table->count; i++)
        end = stpcpy(end, table->endpoints[i]->config->name) + 1;
    endpoint_table_release(table);
    return cursor->names;
}

void endpoint_cursor_close(struct endpoint_cursor *cursor)
{
    endpoint_release(cursor->endpoint);
    free(cursor->names);
}

/* Without a reload it is still in its place, which saves the search. */
static struct endpoint *find(const struct endpoint_table *table, size_t index, const char *name)
{
    return index < table->count && strcmp(table->endpoints[index]->config->name, name) == 0
               ? table->endpoints[index]
               : endpoint_table_find(table, name);
}

bool endpoint_cursor_next(struct endpoint_cursor *cursor)
{
    endpoint_release(cursor->endpoint);
    cursor->endpoint = NULL;
    if (cursor->index == cursor->count) {
        cursor->index = cursor->offset = 0;
        return false;
    }
    struct endpoint_table *table = server_endpoints(cursor->server);
    const char *name = cursor->names + cursor->offset;

    cursor->endpoint = endpoint_hold(find(table, cursor->index, name));
    cursor->removed = cursor->index >= cursor->configured;
    cursor->index++;
    cursor->offset += strlen(name) + 1;
    endpoint_table_release(table);
    return true;
}
