#include "config/routing/name_map.h"

#include "base/macros.h"
#include "base/table.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct item {
    struct table_entry entry;
    struct item *next;
    struct name_values values;
    char name[];
};

struct name_map {
    struct table table;
    struct item *items;
};

struct name_map *name_map_create(void)
{
    struct name_map *map = calloc(1, sizeof *map);

    if (!map || table_init(&map->table) < 0) {
        free(map);
        return NULL;
    }

    return map;
}

void name_map_destroy(struct name_map *map)
{
    while (map && map->items) {
        struct item *item = map->items;

        map->items = item->next;
        table_remove(&map->table, &item->entry);
        free(item->values.values);
        free(item);
    }
    free(map);
}

size_t name_map_key(const char *name, char key[NAME_MAP_NAME_BYTES])
{
    size_t length = strlen(name);

    if (length > 0 && name[length - 1] == '.')
        length--;
    if (length > NAME_MAP_NAME_BYTES)
        return 0;
    for (size_t i = 0; i < length; i++)
        key[i] = (char)tolower((unsigned char)name[i]);
    return length;
}

static struct item *find_item(const struct name_map *map, const char *key, size_t length)
{
    struct table_entry *entry = table_find(&map->table, key, length);

    return entry ? CONTAINER_OF(entry, struct item, entry) : NULL;
}

static struct item *add_item(struct name_map *map, const char *key, size_t length)
{
    struct item *item = malloc(sizeof *item + length);

    if (!item)
        return NULL;
    *item = (struct item){.next = map->items};
    memcpy(item->name, key, length);
    if (table_add(&map->table, &item->entry, item->name, length) < 0) {
        free(item);
        return NULL;
    }
    map->items = item;
    return item;
}

int name_map_add(struct name_map *map, const char *name, size_t value)
{
    char key[NAME_MAP_NAME_BYTES];
    size_t length = name_map_key(name, key);

    if (length == 0)
        return -EINVAL;
    struct item *item = find_item(map, key, length);
    if (!item && !(item = add_item(map, key, length)))
        return -ENOMEM;

    size_t *values = reallocarray(item->values.values, item->values.count + 1, sizeof *values);
    if (!values)
        return -ENOMEM;
    values[item->values.count++] = value;
    item->values.values = values;
    return 0;
}

static struct name_values values_of(const struct item *item)
{
    return item ? item->values : (struct name_values){0};
}

struct name_matches name_map_find(const struct name_map *map, const char *name)
{
    struct name_matches matches = {0};
    char key[NAME_MAP_NAME_BYTES];
    size_t length = name_map_key(name, key);

    if (length == 0 || key[0] == '.')
        return matches;
    matches.exact = values_of(find_item(map, key, length));

    char *dot = memchr(key, '.', length);
    if (dot) {
        dot[-1] = '*';
        matches.wildcard = values_of(find_item(map, dot - 1, length + 1 - (size_t)(dot - key)));
    }
    return matches;
}
