/* The key routes. */
#pragma once

#include "config/config.h"
#include "config/sections/selectors.h"

/* One route as written. */
struct route_keys {
    struct route_config route;
    struct route_selectors selectors;
    struct route_settings settings;
};

/* Routes inherit from the other keys of their endpoint, so this leaves them to routes_read. */
key_read_fn routes_defer;

/*
 * Completes the routes of reader->draft, whose other keys have been read from `group`, with no
 * error if `keys_right`. Returns whether the keys of the routes were right too.
 */
bool routes_read(struct reader *reader, const config_setting_t *group, bool keys_right);
