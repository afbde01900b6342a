#include "config/reader/schema.h"

#include "config/reader/reader.h"

#include <string.h>

static const struct key *find(const struct key *keys, const char *name)
{
    for (const struct key *key = keys; key->name; key++) {
        if (strcmp(key->name, name) == 0)
            return key;
    }
    return NULL;
}

static const struct key *end_of(const struct key *keys)
{
    while (keys->name)
        keys++;
    return keys;
}

static void report_unknown(struct reader *reader, const struct key *keys,
                           const config_setting_t *setting)
{
    const char *name = config_setting_name(setting);
    struct place place = reader_place(reader, setting);
    struct suggestion suggestion = {.word = name};

    /* These more often stand for a key of the group that they are in, such as idle_timeout. */
    bool vague = strcmp(name, "timeout") == 0 || strcmp(name, "address") == 0 ||
                 strcmp(name, "port") == 0 || strcmp(name, "host") == 0 ||
                 strcmp(name, "dns") == 0 || (find(keys, "client_ca") && strcmp(name, "ca") == 0);
    for (const struct key_section *section = reader->sections; section->keys && !vague; section++) {
        if (find(section->keys, name)) {
            errors_add(&reader->errors, place, "key \"%s\" does not belong here; put it %s", name,
                       section->where);
            return;
        }
    }
    for (const struct key *table = keys; table; table = end_of(table)->members)
        for (const struct key *key = table; key->name; key++)
            suggest_offer(&suggestion, key->name);
    if (suggestion.best)
        errors_add(&reader->errors, place, "unknown key \"%s\"; did you mean \"%s\"?", name,
                   suggestion.best);
    else
        errors_add(&reader->errors, place, "unknown key \"%s\"; the keys here are %s", name,
                   suggestion.choices);
}

/* The settings that routes inherit know their owner, so endpoints can share them too. */
static bool read_once(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    if (key->size == 0)
        return key->read(reader, key, setting, field);
    if (reader_recall(setting, field, key->size))
        return true;
    bool right = key->read(reader, key, setting, field);
    reader_remember(reader, setting, field, key->size);
    return right;
}

bool schema_read(struct reader *reader, const struct key *keys, const config_setting_t *group,
                 void *target)
{
    unsigned count = (unsigned)config_setting_length(group);
    unsigned right = 0;

    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++) {
        const config_setting_t *setting = config_setting_get_elem(group, i);
        const struct key *key = find(keys, config_setting_name(setting));
        const struct key *end = end_of(keys);
        size_t base = 0;
        bool is_setting = !key && end->members;

        if (is_setting) {
            key = find(end->members, config_setting_name(setting));
            base = end->offset;
        }
        if (!key)
            report_unknown(reader, keys, setting);
        else if (key->size > 0 && config_setting_type(setting) == CONFIG_TYPE_BOOL &&
                 !config_setting_get_bool(setting))
            right++;
        else if (is_setting)
            right += read_once(reader, key, setting, (char *)target + base + key->offset);
        else
            right += key->read(reader, key, setting, (char *)target + base + key->offset);
    }
    return right == count;
}
