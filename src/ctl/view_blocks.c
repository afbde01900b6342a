#include "ctl/view_blocks.h"

#include "ctl/table.h"

static const struct table_field block_fields[] = {
    {"SOURCE", "source", cell_text, TABLE_LEFT},
    {"AGE", "age_ms", cell_duration, TABLE_RIGHT},
    {"LEFT", "left_ms", cell_duration, TABLE_RIGHT},
    {"REFUSED", "refused", cell_count, TABLE_RIGHT},
    {0},
};

int view_blocks(FILE *out, const json_t *reply)
{
    return table_print_table(out, block_fields, json_object_get(reply, "blocks"));
}

int view_blocked_sources(FILE *out, const json_t *reply)
{
    return table_print_values(out, &block_fields[0], json_object_get(reply, "blocks"));
}
