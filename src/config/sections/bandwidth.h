/* Reads a cap such as "10MB/s" or "100 Mbit/s". */
#pragma once

#include "config/reader/schema.h"

key_read_fn bandwidth_read; /* uint64_t, in bytes a second; 0 for `false` */
