/* Numbers by server name, in any case and with or without a trailing dot. "*.x" is one label. */
#pragma once

#include <stddef.h>

enum {
    NAME_MAP_NAME_BYTES = 253 /* the longest name, without its trailing dot */
};

/* In the order in which they were added. */
struct name_values {
    size_t *values;
    size_t count;
};

struct name_matches {
    struct name_values exact;
    struct name_values wildcard;
};

/* Returns NULL on failure. Once it is filled, any number of threads may search it. */
struct name_map *name_map_create(void);

/* Takes NULL. */
void name_map_destroy(struct name_map *map);

/* Gives the name one more value. Returns 0, -ENOMEM, or -EINVAL for an empty or overlong name. */
int name_map_add(struct name_map *map, const char *name, size_t value);

/* The values of the name itself and of its wildcard, which last until the map changes. */
struct name_matches name_map_find(const struct name_map *map, const char *name);

/* The one form of a name, with no final NUL. Returns its length, or 0 if the name can have none. */
size_t name_map_key(const char *name, char key[NAME_MAP_NAME_BYTES]);
