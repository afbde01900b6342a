#include "config/reader/value.h"

#include "base/duration.h"
#include "base/text.h"
#include "config/reader/annotation.h"
#include "config/reader/errors.h"
#include "config/reader/schema.h"
#include "config/routing/name_map.h"

#include <ctype.h>
#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#define DURATION_WANTED "a duration such as \"500ms\", \"30s\", \"5m\" or \"1h\""

bool value_mismatch(struct reader *reader, const config_setting_t *setting, const char *wanted)
{
    int type = config_setting_type(setting);
    const char *found = "a whole number";

    if (type == CONFIG_TYPE_STRING) {
        reader_report(reader, setting, "found the string \"%.200s\"; write %s",
                      config_setting_get_string(setting), wanted);
        return false;
    }
    if (type == CONFIG_TYPE_GROUP)
        found = "a group";
    else if (type == CONFIG_TYPE_LIST)
        found = config_setting_length(setting) > 0 ? "a list" : "an empty list";
    else if (type == CONFIG_TYPE_BOOL)
        found = config_setting_get_bool(setting) ? "true" : "false";
    else if (type == CONFIG_TYPE_FLOAT)
        found = "a number with a point or an exponent";
    reader_report(reader, setting, "found %s; write %s", found, wanted);
    return false;
}

const char *value_string(struct reader *reader, const config_setting_t *setting, const char *wanted)
{
    const char *text = config_setting_get_string(setting);

    if (!text)
        value_mismatch(reader, setting, wanted);
    return text;
}

unsigned value_length(const config_setting_t *setting)
{
    return config_setting_is_list(setting) ? (unsigned)config_setting_length(setting) : 1;
}

const config_setting_t *value_element(const config_setting_t *setting, unsigned index)
{
    return config_setting_is_list(setting) ? config_setting_get_elem(setting, index) : setting;
}

bool value_boolean(struct reader *reader, const struct key *key, const config_setting_t *setting,
                   void *field)
{
    (void)key;
    if (config_setting_type(setting) != CONFIG_TYPE_BOOL)
        return value_mismatch(reader, setting, "true or false, without quotes");
    *(bool *)field = config_setting_get_bool(setting);
    return true;
}

bool value_count(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    long long count = config_setting_get_int64(setting);

    /* A variable can stand only in a string. */
    if (annotation_of(setting)->written) {
        const char *text = config_setting_get_string(setting);
        size_t digits = strspn(text, "0123456789");

        if (digits == 0 || digits > 18 || text[digits] || (digits > 1 && *text == '0'))
            return value_mismatch(reader, setting,
                                  "a whole number in the variable, with no leading zero");
        count = strtoll(text, NULL, 10);
    } else if (config_setting_type(setting) != CONFIG_TYPE_INT64) {
        return value_mismatch(reader, setting, "a whole number, without quotes");
    }
    if (count < key->min || count > key->max) {
        reader_report(reader, setting, "%lld is out of range; use %u to %u, or leave the key out",
                      count, key->min, key->max);
        return false;
    }
    *(unsigned *)field = (unsigned)count;
    return true;
}

/* Seconds come in multiples of 60 and milliseconds in multiples of 250, which seldom coincide. */
static void warn_if_milliseconds(struct reader *reader, const config_setting_t *setting,
                                 uint64_t ms)
{
    static const unsigned sizes_ms[] = {DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS};
    const char *text = config_setting_get_string(setting);
    unsigned seconds = (unsigned)(ms / SECOND_MS);
    char length[sizeof "364d23h59m59s"] = "";

    if (ms == 0 || ms % (UINT64_C(250) * SECOND_MS) != 0 ||
        (text && text[strspn(text, "0123456789. ")]))
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(sizes_ms); ms %= sizes_ms[i++]) {
        size_t used = strlen(length);

        if (ms >= sizes_ms[i])
            snprintf(length + used, sizeof length - used, "%u%c", (unsigned)(ms / sizes_ms[i]),
                     "dhms"[i]);
    }
    reader_warn(reader, setting,
                "the unit is seconds, so %u means %s; write \"%ums\" for milliseconds, or \"%s\" "
                "if that is what you mean",
                seconds, length, seconds, length);
}

bool value_duration(struct reader *reader, const struct key *key, const config_setting_t *setting,
                    void *field)
{
    int type = config_setting_type(setting);
    double ms;

    if (type == CONFIG_TYPE_INT64)
        ms = (double)config_setting_get_int64(setting) * (double)SECOND_MS;
    else if (type == CONFIG_TYPE_FLOAT)
        ms = config_setting_get_float(setting) * (double)SECOND_MS;
    else if (type != CONFIG_TYPE_STRING || !duration_parse(config_setting_get_string(setting), &ms))
        return value_mismatch(reader, setting, DURATION_WANTED);

    if ((ms != 0 || key->min > 0) &&
        (ms < 1 || ms > (double)BOUND_DURATION_DAYS * (double)DAY_MS)) {
        reader_report(reader, setting, "out of range; use \"1ms\" to \"%dd\"%s",
                      BOUND_DURATION_DAYS, key->min > 0 ? "" : ", or 0 for no time-out");
        return false;
    }
    *(uint64_t *)field = (uint64_t)(2 * ms + 1) / 2;
    warn_if_milliseconds(reader, setting, *(uint64_t *)field);
    return true;
}

bool value_keyword(struct reader *reader, const struct key *key, const config_setting_t *setting,
                   void *field)
{
    const char *word = config_setting_get_string(setting);
    struct suggestion suggestion = {.word = word ? word : ""};
    char wanted[sizeof suggestion.choices + 32];

    for (unsigned i = 0; word && key->keywords[i]; i++) {
        if (strcasecmp(word, key->keywords[i]) == 0) {
            *(unsigned *)field = i;
            return true;
        }
    }
    for (unsigned i = 0; key->keywords[i]; i++)
        suggest_offer(&suggestion, key->keywords[i]);
    if (word && suggestion.best) {
        reader_report(reader, setting, "unknown value \"%.200s\"; did you mean \"%s\"?", word,
                      suggestion.best);
        return false;
    }
    snprintf(wanted, sizeof wanted, "one of %s, in quotes", suggestion.choices);
    return value_mismatch(reader, setting, wanted);
}

static bool read_host(struct reader *reader, const config_setting_t *setting, struct ip_list *list)
{
    const char *text = value_string(reader, setting, "an IP address such as \"127.0.0.1\"");
    const char *why;
    union ip host;
    size_t place = 0;

    if (!text)
        return false;
    if (address_parse_host(text, &host, &why) < 0) {
        reader_report(reader, setting, "\"%.200s\": %s", text, why);
        return false;
    }
    if (ip_is_group(&host)) {
        reader_report(reader, setting, VALUE_NOT_UNICAST);
        return false;
    }
    while (place < list->count && ip_compare_hosts(&list->addresses[place], &host) < 0)
        place++;
    if (place < list->count && ip_same_host(&list->addresses[place], &host)) {
        reader_report(reader, setting, "\"%.200s\" is listed twice; remove one", text);
        return false;
    }
    memmove(&list->addresses[place + 1], &list->addresses[place],
            (list->count++ - place) * sizeof host);
    list->addresses[place] = host;
    return true;
}

bool value_hosts(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    struct ip_list *list = field;
    unsigned count = value_length(setting);

    if (count == 0 || count > key->max) {
        reader_report(reader, setting, "has %u addresses; list 1 to %u, or leave the key out",
                      count, key->max);
        return false;
    }
    list->addresses = errors_allocated(&reader->errors, calloc(count, sizeof(union ip)));
    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++)
        read_host(reader, value_element(setting, i), list);
    return list->count == count;
}

bool value_group(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    char wanted[2 * BOUND_KEY_BYTES + 32];

    if (config_setting_is_group(setting))
        return schema_read(reader, key->members, setting, field);
    snprintf(wanted, sizeof wanted, "a group, as in %s = { %s = ...; };", key->name,
             key->members[0].name);
    return value_mismatch(reader, setting, wanted);
}

bool value_setting(struct reader *reader, const struct key *key, const config_setting_t *setting,
                   void *field)
{
    (void)reader;
    (void)key;
    *(const config_setting_t **)field = setting;
    return true;
}

static bool make_absolute(struct reader *reader, const config_setting_t *setting,
                          struct address *address)
{
    const size_t bytes_max = sizeof((struct sockaddr_un *)NULL)->sun_path - 1;
    char *path = reader_path(reader, setting, address->name);
    char *text;

    if (!path)
        return false;
    if (asprintf(&text, "unix:%s", path) < 0) {
        free(path);
        reader->errors.out_of_memory = true;
        return false;
    }
    free(address->name);
    free(address->text);
    address->name = path;
    address->text = text;

    if (strlen(path) > bytes_max) {
        reader_report(reader, setting, "the socket path \"%.200s\" has %zu bytes; use at most %zu",
                      path, strlen(path), bytes_max);
        return false;
    }
    return true;
}

bool value_parse_address(struct reader *reader, const config_setting_t *setting, const char *text,
                         struct address *address)
{
    struct address parsed;
    const char *why;

    int error = address_parse(text, &parsed, &why);
    if (error == -ENOMEM)
        reader->errors.out_of_memory = true;
    else if (error)
        reader_report(reader, setting, "\"%.200s\": %s", text, why);
    if (error)
        return false;

    if (parsed.kind == ADDRESS_UNIX && !make_absolute(reader, setting, &parsed)) {
        address_clear(&parsed);
        return false;
    }
    *address = parsed;
    return true;
}

bool value_address(struct reader *reader, const config_setting_t *setting, struct address *address)
{
    const char *text = value_string(reader, setting, "an address such as \"127.0.0.1:80\"");

    return text && value_parse_address(reader, setting, text, address);
}

bool value_address_unless(struct reader *reader, const config_setting_t *setting,
                          const char *(*refuse)(const struct address *), struct address *address)
{
    if (!value_address(reader, setting, address))
        return false;

    const char *why = refuse(address);
    if (why) {
        reader_report(reader, setting, "\"%.200s\": %s", address->text, why);
        address_clear(address);
    }
    return !why;
}

const char *value_refuse_server_name(const char *text)
{
    char with_port[NAME_MAP_NAME_BYTES + sizeof ".:1"];
    struct address address = {0};
    const char *why;

    if (snprintf(with_port, sizeof with_port, "%s:1", text) >= (int)sizeof with_port)
        return VALUE_NAME_TOO_LONG;
    for (const char *at = text; *at; at++) {
        if ((unsigned char)*at > '\x7f')
            return "clients send names in ASCII; write the form that has xn--";
    }
    int error = address_parse(with_port, &address, &why);
    if (error == -ENOMEM)
        return "out of memory";
    bool is_name = !error && address.kind == ADDRESS_NAME;
    address_clear(&address);
    return is_name ? NULL : "not a host name; write it as in a.example, with no port or scheme";
}

bool value_name(struct reader *reader, const struct key *key, const config_setting_t *setting,
                void *field)
{
    const char *name = value_string(reader, setting, "a name in quotes");
    char **copy = field;

    (void)key;
    if (!name)
        return false;
    if (name[strspn(name, " ")] == '\0' || strlen(name) > BOUND_NAME_BYTES)
        reader_report(reader, setting, "%s; use 1 to %d bytes",
                      strlen(name) > BOUND_NAME_BYTES ? "too long" : "empty", BOUND_NAME_BYTES);
    else if (!text_is_plain(name))
        reader_report(reader, setting,
                      "holds a control character or invalid UTF-8; use printable text, and save "
                      "the file as UTF-8");
    else
        *copy = errors_allocated(&reader->errors, strdup(name));

    return *copy;
}

bool value_interface(struct reader *reader, const struct key *key, const config_setting_t *setting,
                     void *field)
{
    const char *name = value_string(reader, setting, "the name of an interface, such as \"eth1\"");

    (void)key;
    if (!name)
        return false;

    size_t length = strlen(name);
    if (length == 0 || length >= IFNAMSIZ || strpbrk(name, " /:") || !text_is_plain(name)) {
        reader_report(reader, setting,
                      "not the name of an interface; use 1 to %d bytes with no space, slash or "
                      "colon, as \"ip link\" shows it",
                      IFNAMSIZ - 1);
        return false;
    }
    memcpy(field, name, length + 1);
    return true;
}
