#include "config/sections/selectors.h"

#include "config/reader/reader.h"
#include "config/reader/value.h"
#include "config/routing/name_map.h"
#include "config/sections/check.h"
#include "config/tls/settings.h"

#include <stdlib.h>
#include <string.h>

#define NAME_WANTED "a name in quotes, as in \"a.example\" or \"*.example\""

/* Fills in `value` from one element of a list, with bytes for the caller to free. */
typedef bool element_fn(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, struct config_bytes *value);

static bool copy_value(struct reader *reader, const void *bytes, size_t size,
                       struct config_bytes *value)
{
    *value = (struct config_bytes){errors_allocated(&reader->errors, calloc(1, size + 1)), size};
    return value->bytes && memcpy(value->bytes, bytes, size);
}

static bool read_list(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      struct selector_values *list, element_fn *read)
{
    unsigned count = value_length(setting);
    bool right = true;

    if (count == 0)
        return value_mismatch(reader, setting, "at least one value, or leave the key out");
    struct selector_value *values = reallocarray(list->values, list->count + count, sizeof *values);
    if (!errors_allocated(&reader->errors, values))
        return false;
    list->values = values;
    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++) {
        struct selector_value *next = &values[list->count];

        *next = (struct selector_value){.setting = value_element(setting, i)};
        if (read(reader, key, next->setting, &next->value)) {
            list->count++;
        } else {
            free(next->value.bytes);
            right = false;
        }
    }
    return right;
}

static const char *refuse_pattern(const char *text)
{
    const char *name = strncmp(text, "*.", 2) == 0 ? text + 2 : text;
    const char *why;
    union ip ip;

    if (strcmp(text, "*") == 0)
        return "not a name; for all other names, give the endpoint a forward of its own";
    if (strchr(name, '*') || text[0] == '.')
        return "a wildcard is a whole first label; write it as in *.example";
    if (address_parse_host(text, &ip, &why) == 0)
        return "clients never send an IP address as a name; for those that send none, give the "
               "endpoint a forward of its own";
    return value_refuse_server_name(name);
}

static bool read_name(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      struct config_bytes *value)
{
    const char *text = value_string(reader, setting, NAME_WANTED);
    char name[NAME_MAP_NAME_BYTES];

    (void)key;
    if (!text)
        return false;
    const char *why = refuse_pattern(text);
    size_t length = why ? 0 : name_map_key(text, name);
    if (length == 0)
        reader_report(reader, setting, "\"%.200s\": %s", text, why ? why : VALUE_NAME_TOO_LONG);
    return length > 0 && copy_value(reader, name, length, value);
}

static bool read_protocol(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, struct config_bytes *value)
{
    const char *name = tls_read_protocol(reader, setting);

    (void)key;
    return name && copy_value(reader, name, strlen(name), value);
}

static bool read_detect(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, struct config_bytes *value)
{
    unsigned protocol;

    return value_keyword(reader, key, setting, &protocol) &&
           copy_value(reader, &(uint8_t){(uint8_t)protocol}, 1, value);
}

static bool fits(struct reader *reader, const config_setting_t *setting, size_t size)
{
    if (size == 0 || size > BOUND_START_BYTES)
        reader_report(reader, setting, "%s; use 1 to %d bytes", size ? "too long" : "empty",
                      BOUND_START_BYTES);
    return size > 0 && size <= BOUND_START_BYTES;
}

static bool read_text(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      struct config_bytes *value)
{
    const char *text = value_string(reader, setting, "the first bytes, in quotes");

    (void)key;
    return text && fits(reader, setting, strlen(text)) &&
           copy_value(reader, text, strlen(text), value);
}

static bool read_hex(struct reader *reader, const struct key *key, const config_setting_t *setting,
                     struct config_bytes *value)
{
    return health_read_hex(reader, key, setting, value) && fits(reader, setting, value->size);
}

bool selector_read_names(struct reader *reader, const struct key *key,
                         const config_setting_t *setting, void *field)
{
    struct route_selectors *selectors = field;

    return read_list(reader, key, setting, &selectors->of[SELECTOR_NAME], read_name);
}

bool selector_read_alpn(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    struct route_selectors *selectors = field;

    return read_list(reader, key, setting, &selectors->of[SELECTOR_ALPN], read_protocol);
}

bool selector_read_detect(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct route_selectors *selectors = field;

    return read_list(reader, key, setting, &selectors->of[SELECTOR_DETECT], read_detect);
}

bool selector_read_text(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    struct route_selectors *selectors = field;

    return read_list(reader, key, setting, &selectors->of[SELECTOR_START], read_text);
}

bool selector_read_hex(struct reader *reader, const struct key *key,
                       const config_setting_t *setting, void *field)
{
    struct route_selectors *selectors = field;

    return read_list(reader, key, setting, &selectors->of[SELECTOR_START], read_hex);
}

void selectors_clear(struct route_selectors *selectors)
{
    for (enum selector selector = 0; selector < SELECTOR_COUNT; selector++) {
        for (size_t i = 0; i < selectors->of[selector].count; i++)
            free(selectors->of[selector].values[i].value.bytes);
        free(selectors->of[selector].values);
    }
}
