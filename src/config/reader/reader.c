#include "config/reader/reader.h"

#include "base/path.h"
#include "config/reader/annotation.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MESSAGE_BYTES = 1024
};

const char *reader_file_of(const struct reader *reader, const config_setting_t *setting)
{
    const char *file = annotation_of(config_root_setting(setting->config))->file;

    return file ? file : reader->file;
}

struct place reader_place(const struct reader *reader, const config_setting_t *setting)
{
    return (struct place){reader_file_of(reader, setting), config_setting_source_line(setting),
                          reader->endpoint};
}

/* The member of `defaults` that the setting is or is part of, or NULL. */
static const config_setting_t *default_of(const struct reader *reader,
                                          const config_setting_t *setting)
{
    if (!reader->defaults.group)
        return NULL;
    while (setting && config_setting_parent(setting) != reader->defaults.group)
        setting = config_setting_parent(setting);
    return setting;
}

void reader_remember(struct reader *reader, const config_setting_t *setting, const void *field,
                     size_t size)
{
    struct annotation *annotation =
        default_of(reader, setting) ? annotation_make(&reader->errors, setting) : NULL;

    if (annotation && (annotation->field = errors_allocated(&reader->errors, malloc(size))))
        memcpy(annotation->field, field, size);
}

bool reader_recall(const config_setting_t *setting, void *field, size_t size)
{
    return annotation_of(setting)->field && memcpy(field, annotation_of(setting)->field, size);
}

static void blame(struct defaults *defaults, const config_setting_t *member, const char *message)
{
    int index = config_setting_index(member);

    defaults->blamed |= UINT64_C(1) << index;
    for (int i = 0; i < config_setting_length(defaults->group); i++)
        if (strstr(message, config_setting_get_elem(defaults->group, (unsigned)i)->name))
            defaults->cited[index] |= UINT64_C(1) << i;
}

/* A check may send a password, and a private key may have been given in place of its path. */
static bool may_be_secret(const config_setting_t *setting)
{
    const char *own = config_setting_name(setting);

    if (own && (strcmp(own, "tls") == 0 || strcmp(own, "upstream_tls") == 0))
        return true;
    for (; setting; setting = config_setting_parent(setting)) {
        const char *name = config_setting_name(setting);

        if (name && (strcmp(name, "check") == 0 || strcmp(name, "key") == 0 ||
                     strcmp(name, "certificate") == 0))
            return true;
    }
    return false;
}

/*
 * Puts `written` in place of the value, if that is what the message quotes first. The value may
 * have been cut short there, or made into a path.
 */
static void hide_value(char *message, size_t size, const char *value, const char *written)
{
    char *quote = strchr(message, '"');
    const char *own =
        quote && quote[1] == '/' ? memmem(quote, strlen(quote), value, strnlen(value, 4)) : NULL;
    char rest[MESSAGE_BYTES];

    if (!quote || (quote[1] != '/' && quote[1] != *value))
        return;
    const char *end = own ? own : quote + 1;
    for (; *end && *end == *value; value++)
        end++;
    snprintf(rest, sizeof rest, "%s", strchrnul(end, '"'));
    snprintf(quote + 1, size - (size_t)(quote + 1 - message), "%.200s%s", written, rest);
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
    const struct annotation *annotation = annotation_of(setting);
    const config_setting_t *member = reader->defaults.endpoint ? default_of(reader, setting) : NULL;
    const char *text = config_setting_get_string(setting);
    char message[MESSAGE_BYTES];
    char note[BOUND_KEY_BYTES + 96] = "";

    if (annotation->is_reported)
        return;
    vsnprintf(message, sizeof message, format, arguments);
    if (annotation->written && may_be_secret(setting))
        hide_value(message, sizeof message, text, annotation->written);
    else if (text && strstr(text, "${") && !reader->expands && reader->main &&
             !strstr(message, "environment"))
        snprintf(note, sizeof note,
                 " (to expand ${...}, set environment = true; in the main file)");
    else
        note_non_ascii(setting, note, sizeof note);

    /* A default comes up again with each endpoint that takes it. */
    if (member && list == &reader->errors) {
        blame(&reader->defaults, member, message);
        snprintf(note, sizeof note, " (or turn the default off in the endpoint, with %s = false;)",
                 config_setting_name(member));
    }
    if (member && errors_have(list, message))
        return;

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
    char *directory = path_directory(reader_file_of(reader, setting));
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
