/* A ring is a chain of links that returns to its sender, on whichever port. A loop needs one. */
#pragma once

#include "config/validate/links.h"

/* Removes the links that are on no ring, and keeps the order of the others. */
void rings_filter(struct links *links, struct reader *reader, const struct socket_table *table);
