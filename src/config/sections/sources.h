/* Lists of sources, as in allow and deny. */
#pragma once

#include "config/reader/reader.h"

/* struct cidr_set *, held. An empty list leaves NULL, and is wrong if key->min is 1. */
key_read_fn sources_read;
