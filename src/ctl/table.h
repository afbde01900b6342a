/* JSON objects in aligned columns. Functions return 0, or an exit status after printing why. */
#pragma once

#include "ctl/cell.h"

enum table_side {
    TABLE_LEFT,
    TABLE_RIGHT,
};

/* An array of these ends with a zeroed one. */
struct table_field {
    const char *title;
    const char *key; /* NULL gives `write` the whole object */
    cell_writer *write;
    enum table_side side;
};

/* A line of titles, then a line for each object in `rows`. LC_CTYPE must be UTF-8. */
int table_print_table(FILE *out, const struct table_field *fields, const json_t *rows);

/* A line for each field of one object: its title, then its value. */
int table_print_record(FILE *out, const struct table_field *fields, const json_t *object);

/* One field of each object in `rows`, a line each, with no title. */
int table_print_values(FILE *out, const struct table_field *field, const json_t *rows);

/* The terminal columns that `text` takes. A character that libc does not know counts as one. */
int table_measure(const char *text);
