/* JSON values as people read them. Each function returns false for a value of the wrong kind. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

typedef bool cell_writer(FILE *out, const json_t *value);

cell_writer cell_text;     /* escaped; null is "-" */
cell_writer cell_texts;    /* an array, with commas between */
cell_writer cell_count;    /* in full */
cell_writer cell_bytes;    /* "512 B", "1.5 KiB" */
cell_writer cell_duration; /* from milliseconds: "250ms", "42s", "1h02m" */

bool cell_join(FILE *out, const json_t *array, cell_writer *write_item);
