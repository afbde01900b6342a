/* The key forward: the upstreams of an endpoint or of a route. */
#pragma once

#include "config/reader/reader.h"

/* struct route_config. After a problem it holds the upstreams that were right. */
key_read_fn forward_read;

/* Both take the whole struct upstream_config. */
key_read_fn forward_read_address;
key_read_fn forward_read_srv;

/* The other keys of its group hold for each entry, so this leaves the file to forward_read. */
key_read_fn forward_defer_file;
