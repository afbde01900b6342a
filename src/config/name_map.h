/* Numbers by server name, in any case and with or without a trailing dot. "*.x" is one label. */
#pragma once

#include <stddef.h>

enum {
    NAME_MAP_NAME_BYTES = 253 /* the longest name, without its trailing dot */
};

/* Returns NULL on failure. Once it is filled, any number of threads may search it. */
struct name_map *name_map_create(void);

/* Takes NULL. */
void name_map_destroy(struct name_map *map);

/* Returns 0, -ENOMEM, -EINVAL for an empty or overlong name, or -EEXIST, keeping the first value.
 */
int name_map_add(struct name_map *map, const char *name, size_t value);

/* The value of the name itself, or else of its wildcard, or else `otherwise`. */
size_t name_map_find(const struct name_map *map, const char *name, size_t otherwise);

/* The one form of a name, with no final NUL. Returns its length, or 0 if the name can have none. */
size_t name_map_key(const char *name, char key[NAME_MAP_NAME_BYTES]);
