#include "ctl/top_view.h"

#include "ctl/print.h"
#include "ctl/table.h"

#include <stdlib.h>
#include <sys/param.h>
#include <wchar.h>

enum {
    CELL_COLUMNS = 11, /* with the space before it */
    CELLS_MAX = 5,
    NAME_COLUMNS_MIN = 24, /* the longest IPv6 source */
    CELL_BYTES = 4096,
    SECTION_COUNT = 3,
};

static bool write_upstream_name(FILE *out, const json_t *upstream)
{
    const json_t *route = json_object_get(upstream, "route");
    bool usable = cell_text(out, json_object_get(upstream, "address"));

    fputs(" of ", out);
    usable &= cell_text(out, json_object_get(upstream, "endpoint"));
    if (json_is_string(route)) {
        fputs(", route ", out);
        cell_text(out, route);
    }
    return usable;
}

static bool write_source_name(FILE *out, const json_t *source)
{
    bool usable = cell_text(out, json_object_get(source, "source"));

    if (json_is_true(json_object_get(source, "blocked")))
        fputs(" blocked", out);
    return usable;
}

static bool write_any_text(FILE *out, const json_t *value)
{
    return cell_text(out, value ? value : json_null());
}

static bool write_any_count(FILE *out, const json_t *value)
{
    return value ? cell_count(out, value) : write_any_text(out, NULL);
}

static bool write_any_bytes(FILE *out, const json_t *value)
{
    return value ? cell_bytes(out, value) : write_any_text(out, NULL);
}

static const struct table_field plain_fields[] = {
    {"KIND", "kind", cell_text, TABLE_LEFT},
    {"NAME", "title", cell_text, TABLE_LEFT},
    {"ENDPOINT", "endpoint", write_any_text, TABLE_LEFT},
    {"ROUTE", "route", write_any_text, TABLE_LEFT},
    {"STATE", "state", write_any_text, TABLE_LEFT},
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"NEW/S", "new_per_s", cell_count, TABLE_RIGHT},
    {"REFUSED/S", "refused_per_s", write_any_count, TABLE_RIGHT},
    {"IN/S", "bytes_in_per_s", write_any_bytes, TABLE_RIGHT},
    {"OUT/S", "bytes_out_per_s", write_any_bytes, TABLE_RIGHT},
    {0},
};

/* A narrow terminal loses the last of these first. */
static const struct table_field traffic_cells[CELLS_MAX + 1] = {
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"NEW/S", "new_per_s", cell_count, TABLE_RIGHT},
    {"IN/S", "bytes_in_per_s", cell_bytes, TABLE_RIGHT},
    {"OUT/S", "bytes_out_per_s", cell_bytes, TABLE_RIGHT},
    {"REFUSED/S", "refused_per_s", cell_count, TABLE_RIGHT},
};

static const struct table_field upstream_cells[CELLS_MAX + 1] = {
    {"SESSIONS", "sessions", cell_count, TABLE_RIGHT},
    {"NEW/S", "new_per_s", cell_count, TABLE_RIGHT},
    {"STATE", "state", cell_text, TABLE_RIGHT},
};

static const struct section {
    const char *key;
    const char *kind;
    const char *name_key;
    struct table_field name;
    const struct table_field *cells;
} sections[SECTION_COUNT] = {
    {"endpoints", "endpoint", "name", {"ENDPOINT", "name", cell_text, TABLE_LEFT}, traffic_cells},
    {"upstreams",
     "upstream",
     "address",
     {"UPSTREAM", NULL, write_upstream_name, TABLE_LEFT},
     upstream_cells},
    {"sources", "source", "source", {"SOURCE", NULL, write_source_name, TABLE_LEFT}, traffic_cells},
};

int top_print_table(FILE *out, const json_t *picture)
{
    json_t *table = json_array();
    int status = 0;

    for (const struct section *section = sections; section < sections + SECTION_COUNT; section++) {
        const json_t *rows = json_object_get(picture, section->key);

        for (size_t i = 0; status == 0 && i < json_array_size(rows); i++) {
            json_t *fields = json_array_get(rows, i);
            json_t *row =
                json_pack("{ss sO ss*}", "kind", section->kind, "title",
                          json_object_get(fields, section->name_key), "state",
                          json_is_true(json_object_get(fields, "blocked")) ? "blocked" : NULL);

            if (json_array_append_new(table, row) < 0 || json_object_update(row, fields) < 0)
                status = print_malformed("a row has no name");
        }
    }
    if (status == 0)
        status = table_print_table(out, plain_fields, table);
    json_decref(table);
    return status;
}

/* The field of `row`, or its title if that is NULL. */
static const char *format_cell(char text[CELL_BYTES], const struct table_field *field,
                               const json_t *row)
{
    if (!row)
        return field->title;

    FILE *out = fmemopen(text, CELL_BYTES - 1, "w");
    if (!out)
        return "?";
    text[0] = text[CELL_BYTES - 1] = '\0';
    field->write(out, field->key ? json_object_get(row, field->key) : row);
    fclose(out);
    return text;
}

/* Takes exactly `columns`. A text that is too long ends in a tilde. */
static void draw_text(FILE *out, const char *text, int columns, enum table_side side)
{
    int spare = columns - table_measure(text);
    int room = columns - 1;
    wchar_t character;

    if (spare >= 0) {
        int before = side == TABLE_RIGHT ? spare : 0;
        fprintf(out, "%*s%s%*s", before, "", text, spare - before, "");
        return;
    }
    for (int length;
         (length = mbtowc(&character, text, MB_CUR_MAX)) > 0 && abs(wcwidth(character)) <= room;
         text += length) {
        fwrite(text, 1, (size_t)length, out);
        room -= abs(wcwidth(character));
    }
    if (columns > 0)
        fprintf(out, "~%*s", room, "");
}

struct screen {
    FILE *out;
    int rows;
    int columns;
    int row; /* how many are drawn */
    int name_columns;
    size_t shown[SECTION_COUNT];
};

static void begin_line(struct screen *screen)
{
    fprintf(screen->out, "\033[%d;1H", ++screen->row);
}

static void draw_row(struct screen *screen, const struct section *section, const char *name,
                     const json_t *row)
{
    char text[CELL_BYTES];
    int left = screen->columns - screen->name_columns;

    begin_line(screen);
    if (!row)
        fputs("\033[7m", screen->out);
    draw_text(screen->out, name, screen->name_columns, TABLE_LEFT);
    for (const struct table_field *cell = section->cells; cell->title && left >= CELL_COLUMNS;
         cell++, left -= CELL_COLUMNS) {
        fputc(' ', screen->out);
        draw_text(screen->out, format_cell(text, cell, row), CELL_COLUMNS - 1, cell->side);
    }
    fprintf(screen->out, "%*s\033[m\033[K", left, "");
}

/* The sections take a row each in turn, the sources first. A section's first row brings its title.
 */
static void share_rows(struct screen *screen, const json_t *picture)
{
    int left = screen->rows - screen->row;

    for (int before = 0; before != left;) {
        before = left;
        for (int i = SECTION_COUNT - 1; i >= 0; i--) {
            int needed = screen->shown[i] == 0 ? 2 : 1;

            if (needed <= left &&
                screen->shown[i] < json_array_size(json_object_get(picture, sections[i].key))) {
                screen->shown[i]++;
                left -= needed;
            }
        }
    }
}

/* Names get the room that the cells leave, but on a narrow terminal the cells give way. */
static void share_columns(struct screen *screen, const json_t *picture)
{
    char text[CELL_BYTES];
    int wanted = NAME_COLUMNS_MIN;

    for (size_t i = 0; i < SECTION_COUNT; i++) {
        const json_t *rows = json_object_get(picture, sections[i].key);

        for (size_t row = 0; row < screen->shown[i]; row++) {
            int width =
                table_measure(format_cell(text, &sections[i].name, json_array_get(rows, row)));
            wanted = MAX(wanted, width);
        }
    }
    int room = MAX(screen->columns - CELLS_MAX * CELL_COLUMNS, NAME_COLUMNS_MIN);
    screen->name_columns = MIN(MIN(wanted, room), screen->columns);
}

static void draw_section(struct screen *screen, const struct section *section, const json_t *rows,
                         size_t shown)
{
    char text[CELL_BYTES];

    snprintf(text, sizeof text, "%s (%zu of %zu)", section->name.title, shown,
             json_array_size(rows));
    draw_row(screen, section, shown < json_array_size(rows) ? text : section->name.title, NULL);
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = json_array_get(rows, i);
        draw_row(screen, section, format_cell(text, &section->name, row), row);
    }
}

void top_draw(FILE *out, const json_t *picture, const char *notice, int rows, int columns)
{
    /* The last column stays empty, since terminals differ in what follows a character there. */
    struct screen screen = {.out = out, .rows = rows, .columns = columns - 1};
    char summary[128];

    snprintf(summary, sizeof summary, "arknetd, pid %lld, sessions %lld; q quits",
             json_integer_value(json_object_get(picture, "pid")),
             json_integer_value(json_object_get(picture, "sessions")));
    begin_line(&screen);
    draw_text(out, *notice ? notice : summary, screen.columns, TABLE_LEFT);
    fputs("\033[K", out);
    share_rows(&screen, picture);
    share_columns(&screen, picture);
    for (size_t i = 0; i < SECTION_COUNT; i++)
        if (screen.shown[i] > 0)
            draw_section(&screen, &sections[i], json_object_get(picture, sections[i].key),
                         screen.shown[i]);
    fputs("\033[J", out);
}
