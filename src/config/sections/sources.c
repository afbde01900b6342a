#include "config/sections/sources.h"

#include "config/reader/value.h"
#include "config/sections/keys.h"
#include "config/syntax/list_file.h"

#include <errno.h>

static bool add_source(struct reader *reader, const config_setting_t *setting, void *set)
{
    const char *text = value_string(reader, setting, "an address or a block, as in \"10.0.0.0/8\"");
    const char *why;

    if (!text)
        return false;
    int error = cidr_set_add(set, text, &why);
    if (error == -ENOMEM)
        reader->errors.out_of_memory = true;
    else if (error)
        reader_report(reader, setting, "\"%.200s\": %s", text, why);
    return !error;
}

static bool seal(struct reader *reader, struct cidr_set *set)
{
    return cidr_set_seal(set) == 0 || errors_allocated(&reader->errors, NULL);
}

static bool add_file(struct reader *reader, const struct key *key, const config_setting_t *group,
                     struct cidr_set *set)
{
    const config_setting_t *path = NULL;

    if (!schema_read(reader, keys_source_file, group, &path))
        return false;
    if (!path)
        return value_mismatch(reader, group, "a list file, as in { file = \"clients.txt\"; }");
    struct list_file *file = list_file_open(reader, path);
    if (!file)
        return false;
    if (!file->sources &&
        !((file->sources = errors_allocated(&reader->errors, cidr_set_create())) &&
          list_file_read(reader, file, key->name, add_source, file->sources) &&
          seal(reader, file->sources)))
        return false;
    return cidr_set_add_part(set, file->sources) == 0 || errors_allocated(&reader->errors, NULL);
}

static bool read_list(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      struct cidr_set *set)
{
    unsigned count = value_length(setting);
    unsigned right = 0;
    unsigned files = 0;

    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++) {
        const config_setting_t *element = value_element(setting, i);

        if (!config_setting_is_group(element)) {
            right += add_source(reader, element, set);
        } else if (++files <= BOUND_LIST_FILES) {
            right += add_file(reader, key, element, set);
        } else {
            reader_report(reader, element, "too many list files; use at most %d in one key",
                          BOUND_LIST_FILES);
            break;
        }
    }
    return right == count && seal(reader, set);
}

bool sources_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                  void *field)
{
    struct cidr_set **set = field;

    if (value_length(setting) < key->min) {
        reader_report(reader, setting,
                      "an empty list would refuse every client; add an address or a block, or "
                      "remove the key");
        return false;
    }
    if (value_length(setting) == 0)
        return true;
    if (reader_recall(setting, set, sizeof(struct cidr_set *)))
        return cidr_set_hold(*set);

    *set = errors_allocated(&reader->errors, cidr_set_create());
    if (!*set || !read_list(reader, key, setting, *set))
        return false;
    if (key->min > 0 && cidr_set_count(*set) == 0)
        reader_warn(reader, setting,
                    "its list files have no entries, so no client matches; add an address or a "
                    "block to one");
    reader_remember(reader, setting, set, sizeof(struct cidr_set *));
    return true;
}
