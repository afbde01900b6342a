#include "ctl/view.h"

#include "ctl/print.h"
#include "ctl/table.h"

#include <stdlib.h>

int view_json(FILE *out, const json_t *reply)
{
    /* ASCII leaves a terminal nothing to act on, and means the same to a parser. */
    char *text = json_dumps(reply, JSON_COMPACT | JSON_ENSURE_ASCII);

    if (!text)
        return print_out_of_memory();
    fprintf(out, "%s\n", text);
    free(text);
    return 0;
}

static const struct table_field session_fields[] = {
    {"ID", "id", cell_count, TABLE_RIGHT},
    {"ENDPOINT", "endpoint", cell_text, TABLE_LEFT},
    {"PROTOCOL", "protocol", cell_text, TABLE_LEFT},
    {"STATE", "state", cell_text, TABLE_LEFT},
    {"CLIENT", "client", cell_text, TABLE_LEFT},
    {"UPSTREAM", "upstream", cell_text, TABLE_LEFT},
    {"LANE", "lane", cell_count, TABLE_RIGHT},
    {"AGE", "age_ms", cell_duration, TABLE_RIGHT},
    {"IDLE", "idle_ms", cell_duration, TABLE_RIGHT},
    {"IN", "bytes_in", cell_bytes, TABLE_RIGHT},
    {"OUT", "bytes_out", cell_bytes, TABLE_RIGHT},
    {0},
};

int view_sessions(FILE *out, const json_t *reply)
{
    return table_print_table(out, session_fields, json_object_get(reply, "sessions"));
}

int view_session_ids(FILE *out, const json_t *reply)
{
    return table_print_values(out, &session_fields[0], json_object_get(reply, "sessions"));
}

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
