#include "ctl/cell.h"

#include "ctl/print.h"

static bool is_amount(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

bool cell_text(FILE *out, const json_t *value)
{
    const char *text = json_is_null(value) ? "-" : json_string_value(value);

    if (!text)
        return false;
    print_escaped(out, text);
    return true;
}

bool cell_join(FILE *out, const json_t *array, cell_writer *write_item)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            fputc(',', out);
        if (!write_item(out, json_array_get(array, i)))
            return false;
    }
    if (json_array_size(array) == 0)
        fputc('-', out);
    return json_is_array(array);
}

bool cell_texts(FILE *out, const json_t *value)
{
    return cell_join(out, value, cell_text);
}

bool cell_count(FILE *out, const json_t *value)
{
    fprintf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return is_amount(value);
}

bool cell_bytes(FILE *out, const json_t *value)
{
    const char *prefix = " KMGTPE";
    double amount = (double)json_integer_value(value);

    /* What would be rounded to 1024.0 belongs to the next unit. */
    while (amount >= 1023.95) {
        amount /= 1024;
        prefix++;
    }
    if (*prefix == ' ')
        fprintf(out, "%.0f B", amount);
    else
        fprintf(out, "%.1f %ciB", amount, *prefix);
    return is_amount(value);
}

bool cell_duration(FILE *out, const json_t *value)
{
    long long ms = json_integer_value(value);
    long long seconds = ms / 1000;
    long long minutes = seconds / 60;
    long long hours = minutes / 60;

    if (hours >= 24)
        fprintf(out, "%lldd%02lldh", hours / 24, hours % 24);
    else if (hours > 0)
        fprintf(out, "%lldh%02lldm", hours, minutes % 60);
    else if (minutes > 0)
        fprintf(out, "%lldm%02llds", minutes, seconds % 60);
    else if (seconds > 0)
        fprintf(out, "%llds", seconds);
    else
        fprintf(out, "%lldms", ms);
    return is_amount(value);
}
