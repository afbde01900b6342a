/* No message here shows more of a string than the name of a variable, as it may be a password. */
#include "config/syntax/environment.h"

#include "config/reader/annotation.h"
#include "config/reader/value.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct expansion {
    struct reader *reader;
    const config_setting_t *setting;
    const char *rest;
    size_t length;
    char text[BOUND_STRING_BYTES + 1];
};

static bool append(struct expansion *expansion, const char *text, size_t length)
{
    if (length > BOUND_STRING_BYTES - expansion->length) {
        reader_report(expansion->reader, expansion->setting,
                      "too long with its variables expanded; use at most %d bytes",
                      BOUND_STRING_BYTES);
        return false;
    }
    memcpy(expansion->text + expansion->length, text, length);
    expansion->length += length;
    return true;
}

/* The rest begins with "${". */
static bool expand_variable(struct expansion *expansion)
{
    const char *start = expansion->rest + strlen("${");
    const char *end = start + strspn(start, NAME_CHARACTERS);
    const char *fallback = strncmp(end, ":-", 2) == 0 ? end + 2 : NULL;
    const char *close = fallback ? strchrnul(fallback, '}') : end;
    char name[BOUND_STRING_BYTES + 1];

    if (end == start || isdigit((unsigned char)*start) || *close != '}') {
        reader_report(expansion->reader, expansion->setting,
                      "a ${ begins no variable; write ${NAME} or ${NAME:-fallback}, with letters, "
                      "digits and _ in the name, or $${ for the characters themselves");
        return false;
    }
    if (fallback && memmem(fallback, (size_t)(close - fallback), "${", 2)) {
        reader_report(expansion->reader, expansion->setting,
                      "a fallback cannot hold another variable; write plain text after the :-");
        return false;
    }
    expansion->rest = close + 1;
    *(char *)mempcpy(name, start, (size_t)(end - start)) = '\0';

    const char *value = getenv(name);
    if (fallback && (!value || !*value))
        return append(expansion, fallback, (size_t)(close - fallback));
    if (!value)
        reader_report(expansion->reader, expansion->setting,
                      "the variable %.200s is not set; set it where arknetd starts, or write "
                      "${%.200s:-fallback}",
                      name, name);
    return value && append(expansion, value, strlen(value));
}

static bool expand_all(struct expansion *expansion)
{
    bool right = true;

    while (right && *expansion->rest) {
        if (strncmp(expansion->rest, "$${", 3) == 0) {
            right = append(expansion, "${", 2);
            expansion->rest += 3;
        } else if (strncmp(expansion->rest, "${", 2) == 0) {
            right = expand_variable(expansion);
        } else {
            right = append(expansion, expansion->rest++, 1);
        }
    }
    return right;
}

/* What the variables add counts towards the size of the configuration. */
static bool count_growth(struct expansion *expansion, size_t length_before)
{
    struct reader *reader = expansion->reader;
    size_t growth = expansion->length > length_before ? expansion->length - length_before : 0;

    if (growth > ((size_t)BOUND_TEXT_MIB << 20) - reader->files.bytes) {
        reader_report(reader, expansion->setting,
                      "the configuration is too large with its variables expanded; keep it within "
                      "%d MiB",
                      BOUND_TEXT_MIB);
        return false;
    }
    reader->files.bytes += growth;
    return true;
}

static void expand_string(struct reader *reader, config_setting_t *setting, const char *written)
{
    struct expansion expansion = {.reader = reader, .setting = setting, .rest = written};
    struct annotation *annotation = annotation_make(&reader->errors, setting);

    if (!annotation)
        return;
    annotation->is_reported = !expand_all(&expansion) || !count_growth(&expansion, strlen(written));
    if (annotation->is_reported)
        return;
    annotation->written = errors_allocated(&reader->errors, strdup(written));
    config_setting_set_string(setting, expansion.text);
    reader->errors.out_of_memory |= !config_setting_get_string(setting);
}

// NOLINTNEXTLINE(misc-no-recursion): BOUND_DEPTH ends it.
static void expand(struct reader *reader, config_setting_t *setting)
{
    const char *text = config_setting_get_string(setting);

    if (text && strstr(text, "${"))
        expand_string(reader, setting, text);
    for (int i = 0; i < config_setting_length(setting) && !errors_full(&reader->errors); i++)
        expand(reader, config_setting_get_elem(setting, (unsigned)i));
}

void environment_expand(struct reader *reader, config_setting_t *root)
{
    int is_on = false;

    config_setting_lookup_bool(reader->main, "environment", &is_on);
    reader->expands = is_on;
    if (is_on)
        expand(reader, root);
}

bool environment_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    (void)field;
    return value_boolean(reader, key, setting, &(bool){false});
}
