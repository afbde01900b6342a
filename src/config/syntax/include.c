#include "config/syntax/include.h"

#include "base/path.h"
#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/syntax/file.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#define WILDCARDS "*?["

static void include_file(struct reader *reader, const struct key *key,
                         const config_setting_t *setting, const char *path)
{

    size_t length;

    if (++reader->include_count > BOUND_FILES) {
        reader_report(reader, setting, "too many files; include at most %d", BOUND_FILES);
        return;
    }
    char *text = file_read(reader, path, setting, &length);
    if (text)
        file_parse(reader, path, text, length, key->members);
    free(text);
}

static bool can_go_on(const struct reader *reader)
{
    return reader->include_count <= BOUND_FILES && !errors_full(&reader->errors);
}

/* A missing directory matches nothing, but one that cannot be listed may hide endpoints. */
static int stops_glob(const char *path, int error)
{
    (void)path;
    return error != ENOENT && error != ENOTDIR;
}

/* A pattern may match nothing, so a mistake in one would drop its endpoints without a word. */
static void warn_if_mistyped(struct reader *reader, const config_setting_t *setting)
{
    const char *pattern = config_setting_get_string(setting);
    const char *odd = strpbrk(pattern, " \t,\\${");

    if (odd)
        reader_warn(reader, setting,
                    "\"%.200s\" matches no file, perhaps because of the '%c'; write one pattern in "
                    "each string, with / between directories and no braces",
                    pattern, *odd);
}

static void include_matches(struct reader *reader, const struct key *key,
                            const config_setting_t *setting, const char *pattern)
{
    glob_t matches = {0};
    int result = glob(pattern, 0, stops_glob, &matches);

    if (result == GLOB_NOSPACE)
        reader->errors.out_of_memory = true;
    else if (result == GLOB_ABORTED)
        reader_report(reader, setting,
                      "cannot list a directory of \"%.512s\"; let the user that runs arknetd "
                      "read it",
                      pattern);
    else if (result == GLOB_NOMATCH)
        warn_if_mistyped(reader, setting);
    for (size_t i = 0; result == 0 && i < matches.gl_pathc && can_go_on(reader); i++)
        include_file(reader, key, setting, matches.gl_pathv[i]);
    globfree(&matches);
}

/* The directory's own name is no pattern, whatever characters it has. */
static char *join_pattern(const char *directory, const char *pattern)
{
    char *quoted = malloc(2 * strlen(directory) + 1);
    char *out = quoted;

    if (!quoted)
        return NULL;
    for (const char *at = directory; *at; at++) {
        if (strchr(WILDCARDS "\\", *at))
            *out++ = '\\';
        *out++ = *at;
    }
    *out = '\0';
    char *joined = path_join(quoted, pattern);
    free(quoted);
    return joined;
}

static void include_pattern(struct reader *reader, const struct key *key,
                            const config_setting_t *setting)
{
    const char *pattern = config_setting_get_string(setting);

    if (!pattern || !*pattern) {
        value_mismatch(reader, setting, "a path or a glob, such as \"conf.d/*.conf\"");
        return;
    }
    if (*pattern == '~') {
        reader_report(reader, setting, "~ is not expanded; write the whole path");
        return;
    }
    char *directory = reader_directory(reader, setting);
    if (!directory)
        return;

    bool wild = strpbrk(pattern, WILDCARDS);
    char *path = wild ? join_pattern(directory, pattern) : path_join(directory, pattern);
    if (!path)
        reader->errors.out_of_memory = true;
    else if (wild)
        include_matches(reader, key, setting, path);
    else
        include_file(reader, key, setting, path);
    free(path);
    free(directory);
}

bool include_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                  void *field)
{
    unsigned count_before = reader->errors.count;

    (void)field;
    if (value_length(setting) > BOUND_PATTERNS) {
        reader_report(reader, setting, "too many entries; use at most %d, with globs for more",
                      BOUND_PATTERNS);
        return false;
    }
    for (unsigned i = 0; i < value_length(setting) && can_go_on(reader); i++)
        include_pattern(reader, key, value_element(setting, i));
    return reader->errors.count == count_before;
}
