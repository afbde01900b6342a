/* Reads a `forward`: the upstreams that a session chooses from. */
#pragma once

#include "config/sections/keys.h"

/* struct route_config, zeroed. After a problem it holds the upstreams that were right. */
key_read_fn forward_read;

key_read_fn forward_read_address; /* takes the whole struct upstream_config */

/* Makes room for `count` empty routes at `index`. Returns false when out of memory. */
bool forward_insert(struct reader *reader, struct endpoint_config *endpoint, size_t index,
                    size_t count);

void forward_clear(struct route_config *route);
