#include "config/syntax/list_file.h"

#include "config/reader/annotation.h"
#include "config/reader/value.h"
#include "config/syntax/file.h"
#include "config/syntax/normalize.h"

#include <ctype.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define PATH_WANTED "the path of a file with one entry a line, in quotes"

/* As in the main file, a no-break space and a byte order mark are blanks too. */
static const char *const blanks[] = {" ", "\t", "\f", "\v", "\xc2\xa0", "\xef\xbb\xbf"};

/* The length of the blank that the text begins or ends with, or 0. */
static size_t blank_length(const char *start, const char *end, bool at_end)
{
    if (start == end || isgraph((unsigned char)(at_end ? end[-1] : *start)))
        return 0;
    for (size_t i = 0; i < ARRAY_LENGTH(blanks); i++) {
        size_t length = strlen(blanks[i]);

        if ((size_t)(end - start) >= length &&
            memcmp(at_end ? end - length : start, blanks[i], length) == 0)
            return length;
    }
    return 0;
}

/* Ends the entry of the line at `*rest` with a NUL, and moves on. An entry may be empty. */
static const char *take_line(char **rest)
{
    char *start = *rest;
    char *end = start + strcspn(start, "#\r\n");
    char *line_end = end + strcspn(end, "\r\n");

    *rest = line_end + (strncmp(line_end, "\r\n", 2) == 0 ? 2 : *line_end != '\0');
    for (size_t length; (length = blank_length(start, end, false)) > 0;)
        start += length;
    for (size_t length; (length = blank_length(start, end, true)) > 0;)
        end -= length;
    *end = '\0';
    return start;
}

/* Returns 0, -ENOMEM or -E2BIG. */
static int split(struct list_set *lists, struct list_file *file)
{
    size_t room = 0;

    char *rest = file->text;
    for (unsigned line = 1; *rest; line++) {
        const char *text = take_line(&rest);

        if (!*text)
            continue;
        if (lists->entry_count + file->count == BOUND_LIST_ENTRIES)
            return -E2BIG;
        if (file->count == room) {
            room = 2 * room + 16;
            struct list_entry *entries = reallocarray(file->entries, room, sizeof *entries);
            if (!entries)
                return -ENOMEM;
            file->entries = entries;
        }
        file->entries[file->count++] = (struct list_entry){text, line};
    }
    lists->entry_count += file->count;
    return 0;
}

static void report(struct reader *reader, const config_setting_t *setting, const char *path,
                   int error)
{
    char buffer[128];

    if (error == ENOMEM)
        reader->errors.out_of_memory = true;
    else if (error == EFBIG || error == E2BIG)
        reader_report(reader, setting,
                      "\"%.400s\" is too large; keep all list files together within %d MiB and %d "
                      "entries",
                      path, BOUND_LIST_MIB, BOUND_LIST_ENTRIES);
    else
        reader_report(reader, setting, "cannot read \"%.400s\": %s; %s", path,
                      file_explain(error, buffer, sizeof buffer),
                      error == EACCES ? FILE_LET_READ
                                      : "give the path of a file with one entry a line");
}

static bool load(struct reader *reader, const config_setting_t *setting, struct list_file *file)
{
    struct list_set *lists = &reader->lists;
    ssize_t length =
        file_read_regular(file->path, ((size_t)BOUND_LIST_MIB << 20) - lists->bytes, &file->text);

    if (length >= 0) {
        lists->bytes += (size_t)length;
        if (!normalize_is_text(&reader->errors, file->path, file->text, (size_t)length))
            return false;
    }
    int error = length < 0 ? (int)length : split(lists, file);
    if (error)
        report(reader, setting, file->path, -error);
    return !error;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(left, right, sizeof((struct list_file *)NULL)->id);
}

static void destroy(void *node)
{
    struct list_file *file = node;

    cidr_set_destroy(file->sources);
    free(file->entries);
    free(file->text);
    free(file->path);
    free(file);
}

/* Takes `*path` if the file is new. */
static struct list_file *find_or_load(struct reader *reader, const config_setting_t *setting,
                                      char **path)
{
    struct stat status;

    if (stat(*path, &status) < 0) {
        report(reader, setting, *path, errno);
        return NULL;
    }
    struct list_file *file = errors_allocated(&reader->errors, calloc(1, sizeof *file));
    if (!file)
        return NULL;
    file->id.device = status.st_dev;
    file->id.inode = status.st_ino;
    file->id.changed_ns = (int64_t)status.st_ctim.tv_sec * 1000000000 + status.st_ctim.tv_nsec;

    struct list_file **found =
        errors_allocated(&reader->errors, tsearch(file, &reader->lists.files, compare_ids));
    if (!found || *found != file) {
        free(file);
        return found ? *found : NULL;
    }
    file->path = *path;
    *path = NULL;
    file->is_wrong = !load(reader, setting, file);
    return file;
}

struct list_file *list_file_open(struct reader *reader, const config_setting_t *setting)
{
    const char *written = config_setting_get_string(setting);

    if (!written || !*written) {
        value_mismatch(reader, setting, PATH_WANTED);
        return NULL;
    }
    char *path = reader_path(reader, setting, written);
    struct list_file *file = path ? find_or_load(reader, setting, &path) : NULL;
    free(path);
    return file && !file->is_wrong ? file : NULL;
}

/* The readers of values would advise the syntax of the main file. */
static bool is_one_entry(struct reader *reader, const config_setting_t *entry, const char *text)
{
    if (strstr(text, "${"))
        reader_report(reader, entry,
                      "\"%.200s\": environment does not expand the entries of a list file; write "
                      "the value itself",
                      text);
    else if (strpbrk(text, " \t,;\"'") && strncasecmp(text, "unix:", strlen("unix:")) != 0)
        reader_report(reader, entry,
                      "\"%.200s\": not one entry; write each on a line of its own, with no quotes, "
                      "commas or semicolons, and begin a comment with #",
                      text);
    else
        return true;
    return false;
}

bool list_file_read(struct reader *reader, struct list_file *file, const char *key,
                    list_entry_fn *read, void *target)
{
    struct errors *errors = &reader->errors;
    const char *endpoint = reader->endpoint;
    size_t right = 0;
    config_t tree;

    annotation_init_tree(&tree);
    config_setting_t *entry = errors_allocated(
        errors, config_setting_add(config_root_setting(&tree), key, CONFIG_TYPE_STRING));
    annotation_set_file(errors, &tree, file->path);
    /* A mistake is the file's, whichever endpoint is the first to name the file. */
    reader->endpoint = NULL;
    for (size_t i = 0; i < file->count && !errors_full(errors); i++) {
        entry->line = file->entries[i].line;
        config_setting_set_string(entry, file->entries[i].text);
        right += is_one_entry(reader, entry, file->entries[i].text) && read(reader, entry, target);
    }
    reader->endpoint = endpoint;
    config_destroy(&tree);
    file->is_wrong = right < file->count;
    return !file->is_wrong;
}

void list_files_forget(struct reader *reader)
{
    tdestroy(reader->lists.files, destroy);
}
