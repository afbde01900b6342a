#include "ctl/table.h"

#include "ctl/print.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
    GAP = 2,
    RECORD_TITLE_WIDTH = 15,
};

static int write_field(FILE *out, const struct table_field *field, const json_t *object)
{
    char detail[80];

    if (field->write(out, field->key ? json_object_get(object, field->key) : object))
        return 0;
    snprintf(detail, sizeof detail, "no usable value for %s", field->title);
    return print_malformed(detail);
}

static int check_rows(const json_t *rows)
{
    return json_is_array(rows) ? 0 : print_malformed("a list is missing");
}

int table_measure(const char *text)
{
    int width = 0;
    int length;
    wchar_t character;

    for (; (length = mbtowc(&character, text, MB_CUR_MAX)) != 0; text += abs(length))
        width += length < 0 ? 1 : abs(wcwidth(character));
    return width;
}

/* Writes every cell, the titles first, with a NUL after each. */
static int write_cells(FILE *out, const struct table_field *fields, const json_t *rows)
{
    for (const struct table_field *field = fields; field->title; field++)
        fprintf(out, "%s%c", field->title, '\0');
    for (size_t row = 0; row < json_array_size(rows); row++) {
        for (const struct table_field *field = fields; field->title; field++) {
            int status = write_field(out, field, json_array_get(rows, row));
            if (status)
                return status;
            fputc('\0', out);
        }
    }
    return check_rows(rows);
}

static int align(FILE *out, const struct table_field *fields, const char *cells, const char *end)
{
    size_t count = 1;
    while (fields[count].title)
        count++;

    int *widths = calloc(count, sizeof *widths);
    if (!widths)
        return print_out_of_memory();

    size_t column = 0;
    for (const char *cell = cells; cell < end; cell += strlen(cell) + 1) {
        int width = table_measure(cell);

        if (width > widths[column])
            widths[column] = width;
        column = (column + 1) % count;
    }
    for (const char *cell = cells; cell < end; cell += strlen(cell) + 1) {
        int padding = widths[column] - table_measure(cell);
        int before = fields[column].side == TABLE_RIGHT ? padding : 0;

        fprintf(out, "%*s%s", before, "", cell);
        column = (column + 1) % count;
        if (column == 0)
            fputc('\n', out);
        else
            fprintf(out, "%*s", padding - before + GAP, "");
    }
    free(widths);
    return 0;
}

int table_print_table(FILE *out, const struct table_field *fields, const json_t *rows)
{
    char *cells = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&cells, &size);
    if (!stream)
        return print_out_of_memory();

    int status = write_cells(stream, fields, rows);
    bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed || !cells)
        status = print_out_of_memory();
    else if (status == 0)
        status = align(out, fields, cells, cells + size);
    free(cells);
    return status;
}

int table_print_record(FILE *out, const struct table_field *fields, const json_t *object)
{
    int status = 0;

    for (const struct table_field *field = fields; status == 0 && field->title; field++) {
        fprintf(out, "%-*s", RECORD_TITLE_WIDTH, field->title);
        status = write_field(out, field, object);
        fputc('\n', out);
    }
    return status;
}

int table_print_values(FILE *out, const struct table_field *field, const json_t *rows)
{
    int status = check_rows(rows);

    for (size_t row = 0; status == 0 && row < json_array_size(rows); row++) {
        status = write_field(out, field, json_array_get(rows, row));
        fputc('\n', out);
    }
    return status;
}
