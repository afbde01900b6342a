/* Ways to show a picture of `arknetctl top`. */
#pragma once

#include "ctl/view.h"

/* One table with every row. */
view top_print_table;

/*
 * Draws as much as fits over the whole of a terminal. `notice` takes the place of the first line
 * unless it is empty, and `picture` may be NULL.
 */
void top_draw(FILE *out, const json_t *picture, const char *notice, int rows, int columns);
