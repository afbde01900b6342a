/* The keys that say where sessions go: forward and routes. */
#pragma once

#include "config/reader.h"

/* struct route_config, zeroed. After a problem it holds the upstreams that were right. */
key_read_fn forward_read;

/* Both take the whole struct upstream_config. */
key_read_fn forward_read_address;
key_read_fn forward_read_srv;

/* Makes room for `count` empty routes at `index`. Returns false when out of memory. */
bool forward_insert(struct reader *reader, struct endpoint_config *endpoint, size_t index,
                    size_t count);

key_read_fn routes_read; /* takes the whole struct endpoint_config */

/* One route as written. */
struct route_keys {
    const config_setting_t *server_name;
    const config_setting_t *forward;
};
