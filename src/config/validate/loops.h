/* Finds endpoints whose traffic would come back to them through upstreams given by address. */
#pragma once

#include "config/validate/conflicts.h"

void loops_check(struct reader *reader, const struct sockets *table);
