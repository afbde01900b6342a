/* Lists of addresses and CIDR blocks. */
#pragma once

#include "config/sections/keys.h"

/* struct cidr_set *, owned. An empty list leaves NULL, and is wrong if key->min is 1. */
key_read_fn blocks_read;
