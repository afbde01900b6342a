/* Finds endpoints whose traffic would come back to them through upstreams given by address. */
#pragma once

#include "config/validate/sockets.h"

void validate_loops(struct reader *reader, const struct socket_table *table);
