/* The check group: how an endpoint's upstreams are probed. */
#pragma once

#include "config/sections/keys.h"

key_read_fn health_read; /* struct check_config */

/* struct config_bytes */
key_read_fn health_read_text;
key_read_fn health_read_hex;
