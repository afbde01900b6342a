/* The io group: counts that agree with the model. */
#pragma once

#include "config/sections/keys.h"

key_read_fn io_read; /* struct io_config */

/* Fills in the counts that are still 0. */
void io_fill_defaults(struct io_config *io);
