#include "base/log_json.h"

#include "base/text.h"

#include <jansson.h>
#include <stdio.h>
#include <time.h>

enum {
    TEXT_BYTES = 2048,
    TIME_BYTES = 40,
};

static void format_time(char out[TIME_BYTES])
{
    struct timespec now;
    struct tm parts;

    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(out, TIME_BYTES, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    snprintf(out + length, TIME_BYTES - length, ".%03dZ", (int)(now.tv_nsec / 1000000));
}

static json_t *describe_text(const char *text, size_t text_bytes)
{
    char escaped[TEXT_BYTES];

    if (!text)
        return json_null();
    return json_stringn(escaped, text_escape(escaped, text_bytes, text));
}

static bool add_fields(json_t *object, const struct log_field *fields, size_t count,
                       size_t text_bytes)
{
    for (const struct log_field *field = fields; count > 0; field++, count--) {
        if (field->type == LOG_FIELD_QUOTED && !field->text)
            continue;
        json_t *value = field->type == LOG_FIELD_NUMBER ? json_integer((json_int_t)field->number)
                                                        : describe_text(field->text, text_bytes);
        if (json_object_set_new(object, field->name, value) < 0)
            return false;
    }
    return true;
}

size_t log_json_compose(char *out, size_t size, enum log_level level, const char *message,
                        const struct log_field *fields, size_t field_count)
{
    char time[TIME_BYTES];
    size_t length = SIZE_MAX;

    format_time(time);
    for (size_t text_bytes = TEXT_BYTES; text_bytes > 0 && length > size; text_bytes /= 2) {
        json_t *object = json_pack("{ss ss so}", "time", time, "level", log_level_names[level],
                                   "message", describe_text(message, text_bytes));

        length = object && add_fields(object, fields, field_count, text_bytes)
                     ? json_dumpb(object, out, size, JSON_COMPACT)
                     : 0;
        json_decref(object);
    }
    if (length > 0 && length <= size)
        return length;
    return (size_t)snprintf(
        out, size,
        "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"a log line was lost: out of memory\"}",
        time, log_level_names[level]);
}
