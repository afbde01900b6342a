/* The keys of a route that say which clients it takes. */
#pragma once

#include "config/reader/schema.h"
#include "config/validate/routes.h"

/* Each adds to a struct route_selectors. */
key_read_fn selector_read_names;
key_read_fn selector_read_alpn;
key_read_fn selector_read_detect;
key_read_fn selector_read_text;
key_read_fn selector_read_hex;

void selectors_clear(struct route_selectors *selectors);
