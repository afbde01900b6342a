#include "config/reader.h"

#include "config/keys.h"
#include "config/prepass.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void reader_parse(struct reader *reader, const char *file, const char *text, size_t length,
                  const struct key *keys)
{
    char *clean = prepass_run(&reader->problems, file, text, length);
    const char *outer_file = reader->file;
    config_t tree;

    if (!clean)
        return;
    reader->file = file;
    config_init(&tree);
    if (config_read_string(&tree, clean))
        keys_read(reader, keys, config_root_setting(&tree), reader->config);
    else
        problems_add(&reader->problems,
                     (struct place){.file = file, .line = (unsigned)config_error_line(&tree)},
                     "%s; a setting is written key = value;", config_error_text(&tree));
    config_destroy(&tree);
    reader->file = outer_file;
    free(clean);
}

struct place reader_place(const struct reader *reader, const config_setting_t *setting)
{
    return (struct place){reader->file, config_setting_source_line(setting), reader->endpoint};
}

void reader_report(struct reader *reader, const config_setting_t *setting, const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    const config_setting_t *named = setting;
    while (!config_setting_name(named))
        named = config_setting_parent(named);
    const char *group = config_setting_name(config_setting_parent(named));
    if (group && strcmp(group, "endpoints") == 0)
        group = NULL;
    problems_add(&reader->problems, reader_place(reader, setting), "%s%s%s: %s", group ? group : "",
                 group ? "." : "", config_setting_name(named), message);
}

char *reader_directory(struct reader *reader, const config_setting_t *setting)
{
    char *directory = file_directory(reader->file);
    char buffer[128];

    if (!directory && errno == ENOMEM)
        reader->problems.out_of_memory = true;
    else if (!directory)
        reader_report(reader, setting, "cannot find where this path starts: %s; make it absolute",
                      strerror_r(errno, buffer, sizeof buffer));
    return directory;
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
