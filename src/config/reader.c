#include "config/reader.h"

#include "base/path.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct place reader_place(const struct reader *reader, const config_setting_t *setting)
{
    return (struct place){reader->file, config_setting_source_line(setting), reader->endpoint};
}

/* The setting, or the key that it is an element of, or else the root. */
static const config_setting_t *nearest_named(const config_setting_t *setting)
{
    while (!config_setting_name(setting) && config_setting_parent(setting))
        setting = config_setting_parent(setting);
    return setting;
}

/* A no-break space or a dash from a word processor looks right when the value is quoted back. */
static void note_non_ascii(const config_setting_t *setting, char *note, size_t size)
{
    const char *text = config_setting_get_string(setting);

    for (size_t i = 0; text && text[i]; i++) {
        if (!isascii(text[i])) {
            snprintf(note, size, " (character %zu of the value is not ASCII)", i + 1);
            return;
        }
    }
}

__attribute__((format(printf, 4, 0))) static void add(struct reader *reader, struct errors *list,
                                                      const config_setting_t *setting,
                                                      const char *format, va_list arguments)
{
    char message[1024];
    char note[64] = "";

    vsnprintf(message, sizeof message, format, arguments);
    note_non_ascii(setting, note, sizeof note);

    const config_setting_t *named = nearest_named(setting);
    const char *group = config_setting_name(nearest_named(config_setting_parent(named)));
    if (group && strcmp(group, "endpoints") == 0)
        group = NULL;
    errors_add(list, reader_place(reader, setting), "%s%s%s: %s%s", group ? group : "",
               group ? "." : "", config_setting_name(named), message, note);
}

void reader_report(struct reader *reader, const config_setting_t *setting, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add(reader, &reader->errors, setting, format, arguments);
    va_end(arguments);
}

void reader_warn(struct reader *reader, const config_setting_t *setting, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add(reader, &reader->warnings, setting, format, arguments);
    va_end(arguments);
}

char *reader_directory(struct reader *reader, const config_setting_t *setting)
{
    char *directory = path_directory(reader->file);
    char buffer[128];

    if (!directory && errno == ENOMEM)
        reader->errors.out_of_memory = true;
    else if (!directory)
        reader_report(reader, setting, "cannot find where this path starts: %s; make it absolute",
                      strerror_r(errno, buffer, sizeof buffer));
    return directory;
}

char *reader_path(struct reader *reader, const config_setting_t *setting, const char *path)
{
    char *directory = path[0] == '/' ? NULL : reader_directory(reader, setting);

    if (path[0] != '/' && !directory)
        return NULL;
    char *absolute = path_join(directory ? directory : "/", path);
    free(directory);
    return errors_allocated(&reader->errors, absolute);
}

const char *draft_label(const struct draft *draft)
{
    return draft->endpoint->name ? draft->endpoint->name : draft->endpoint->listen[0].text;
}

struct place draft_place(const struct draft *draft, unsigned line)
{
    return (struct place){draft->file, line,
                          line > 0 && !draft->is_service ? draft_label(draft) : NULL};
}
