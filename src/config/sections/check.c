#include "config/sections/check.h"

#include "base/hash.h"
#include "config/reader/value.h"

#include <arpa/nameser.h>
#include <ctype.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HEX_WANTED "pairs of hexadecimal digits in quotes, as in \"00ff\" or \"00 ff\""
#define STEPS_WANTED "a list of groups, as in ( { send = \"PING\\r\\n\"; expect = \"+PONG\"; } )"
#define PATH_WANTED "a path that starts with /, as in \"/health\", with %20 for a space"
#define HOST_WANTED "a host name with an optional port, as in \"app.example\""
#define STATUS_WANTED "a code from 200 to 599, a range such as \"200-299\", or a list of them"
#define NAME_WANTED "a name to ask for, as in \"example.com\""

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const struct check_config defaults = {.interval_ms = 2000, .rise = 2, .fall = 3};

/* As value_mismatch, but a string is not repeated. */
static bool mismatch_of_secret(struct reader *reader, const config_setting_t *setting,
                               const char *wanted)
{
    if (!config_setting_get_string(setting))
        return value_mismatch(reader, setting, wanted);
    reader_report(reader, setting, "found a string that does not fit here; write %s", wanted);
    return false;
}

static bool fits(struct reader *reader, const config_setting_t *setting, size_t size)
{
    if (size > BOUND_CHECK_BYTES)
        reader_report(reader, setting, "too long; use at most %d bytes", BOUND_CHECK_BYTES);
    return size <= BOUND_CHECK_BYTES;
}

static bool store_bytes(struct reader *reader, const config_setting_t *setting, const char *bytes,
                        size_t size, struct config_bytes *field)
{
    if (field->bytes) {
        const char *name = config_setting_name(setting);
        int stem = (int)strcspn(name, "_");

        reader_report(reader, setting, "%.*s and %.*s_hex are both set; keep one of the two", stem,
                      name, stem, name);
        return false;
    }
    if (!fits(reader, setting, size))
        return false;
    field->bytes = errors_allocated(&reader->errors, calloc(size + 1, 1));
    if (!field->bytes)
        return false;
    memcpy(field->bytes, bytes, size);
    field->size = size;
    return true;
}

static bool store_text(struct reader *reader, const config_setting_t *setting, char **field)
{
    const char *text = config_setting_get_string(setting);

    if (!fits(reader, setting, strlen(text)))
        return false;
    free(*field);
    *field = strdup(text);
    return errors_allocated(&reader->errors, *field);
}

bool health_read_text(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    const char *text = value_string(reader, setting, "text in quotes, as in \"PING\\r\\n\"");

    (void)key;
    return text && store_bytes(reader, setting, text, strlen(text), field);
}

/* Takes bytes as dumps show them: "00ff", "00 FF", "00:ff" or "0x00, 0xff". */
bool health_read_hex(struct reader *reader, const struct key *key, const config_setting_t *setting,
                     void *field)
{
    const char *text = value_string(reader, setting, HEX_WANTED);
    char bytes[BOUND_CHECK_BYTES + 1] = "";
    size_t size = 0;

    (void)key;
    if (!text)
        return false;
    while (*(text += strspn(text, " \t:,")) && size < sizeof bytes) {
        if (strncasecmp(text, "0x", 2) == 0)
            text += 2;
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1])) {
            reader_report(reader, setting, "byte %zu is not hexadecimal; write %s", size + 1,
                          HEX_WANTED);
            return false;
        }
        bytes[size++] = (char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
        text += 2;
    }
    return store_bytes(reader, setting, bytes, size, field);
}

bool health_read_protocol(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct probe_config *probe = field;
    unsigned index;

    if (!value_keyword(reader, key, setting, &index))
        return false;
    probe->transport = index == 0 ? CONFIG_TRANSPORT_TCP : CONFIG_TRANSPORT_UDP;
    return true;
}

static bool make_steps(struct reader *reader, struct probe_config *probe, unsigned count)
{
    probe->steps = errors_allocated(&reader->errors, calloc(count, sizeof *probe->steps));
    probe->step_count = probe->steps ? count : 0;
    return probe->steps;
}

static bool read_step(struct reader *reader, const struct key *key, const config_setting_t *group,
                      struct probe_step *step)
{
    if (!config_setting_is_group(group))
        return mismatch_of_secret(reader, group, STEPS_WANTED);
    if (config_setting_length(group) > 0)
        return schema_read(reader, key->members, group, step);
    reader_report(reader, group, "a step is empty; give it send, expect or both");
    return false;
}

bool health_read_steps(struct reader *reader, const struct key *key,
                       const config_setting_t *setting, void *field)
{
    struct probe_config *probe = field;
    unsigned count = value_length(setting);
    bool right = true;

    if (count == 0)
        return value_mismatch(reader, setting, STEPS_WANTED);
    if (count > BOUND_CHECK_STEPS) {
        reader_report(reader, setting, "too many steps; use at most %d", BOUND_CHECK_STEPS);
        return false;
    }
    if (!make_steps(reader, probe, count))
        return false;
    for (unsigned i = 0; i < count; i++)
        right &= read_step(reader, key, value_element(setting, i), &probe->steps[i]);
    return right;
}

/* The setting's string if it is not empty and has only letters, digits and `others`, or NULL. */
static const char *string_of(const config_setting_t *setting, const char *others)
{
    const char *text = config_setting_get_string(setting);

    for (const char *at = text; at && *at; at++) {
        if (!strchr(LETTERS_AND_DIGITS, *at) && !strchr(others, *at))
            return NULL;
    }
    return text && *text ? text : NULL;
}

bool health_read_http(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    struct probe_config *probe = field;
    const char *path = string_of(setting, "-._~!$&'()*+,;=:@/?%[]{}|^");

    (void)key;
    if (!path || path[0] != '/')
        return mismatch_of_secret(reader, setting, PATH_WANTED);
    probe->kind = CONFIG_PROBE_HTTP;
    return store_text(reader, setting, &probe->subject);
}

bool health_read_host(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    struct probe_config *probe = field;

    (void)key;
    if (!string_of(setting, "-._:[]"))
        return mismatch_of_secret(reader, setting, HOST_WANTED);
    return store_text(reader, setting, &probe->host);
}

static bool read_status_range(const config_setting_t *setting, struct status_range *range)
{
    const char *text = config_setting_get_string(setting);
    long long first = config_setting_get_int64(setting);
    long long last = first;
    char *end = "";

    if (text) {
        first = last = strtoll(text, &end, 10);
        if (*end == '-')
            last = strtoll(end + 1, &end, 10);
    }
    *range = (struct status_range){(uint16_t)first, (uint16_t)last};
    return !*end && first >= 200 && first <= last && last <= 599;
}

bool health_read_status(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    struct probe_config *probe = field;
    unsigned count = value_length(setting);

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, STATUS_WANTED);
    probe->statuses = calloc(count + 1, sizeof *probe->statuses);
    if (!errors_allocated(&reader->errors, probe->statuses))
        return false;
    for (unsigned i = 0; i < count; i++) {
        const config_setting_t *element = value_element(setting, i);

        if (read_status_range(element, &probe->statuses[i]))
            continue;
        if (config_setting_type(element) != CONFIG_TYPE_INT64)
            return value_mismatch(reader, element, STATUS_WANTED);
        reader_report(reader, element, "%lld is out of range; use 200 to 599",
                      config_setting_get_int64(element));
        return false;
    }
    return true;
}

bool health_read_dns(struct reader *reader, const struct key *key, const config_setting_t *setting,
                     void *field)
{
    struct probe_config *probe = field;
    const char *name = string_of(setting, "-._");
    unsigned char packed[NS_MAXCDNAME];

    (void)key;
    if (!name)
        return value_mismatch(reader, setting, NAME_WANTED);
    if (dn_comp(name, packed, sizeof packed, NULL, NULL) < 0) {
        reader_report(reader, setting,
                      "\"%.200s\" is not a DNS name; use labels of 1 to 63 characters, and at most "
                      "253 characters in all",
                      name);
        return false;
    }
    probe->kind = CONFIG_PROBE_DNS;
    return store_text(reader, setting, &probe->subject);
}

static bool keys_agree(struct reader *reader, const config_setting_t *group)
{
    static const char *const exclusive[][2] = {
        {"http", "dns"},         {"http", "steps"}, {"http", "send"},      {"http", "send_hex"},
        {"dns", "steps"},        {"dns", "send"},   {"dns", "send_hex"},   {"dns", "expect"},
        {"dns", "expect_hex"},   {"steps", "send"}, {"steps", "send_hex"}, {"steps", "expect"},
        {"steps", "expect_hex"},
    };
    static const char *const for_http[] = {"host", "status"};
    bool right = true;

    for (size_t i = 0; i < ARRAY_LENGTH(exclusive); i++) {
        const char *first = exclusive[i][0];
        const config_setting_t *second = config_setting_get_member(group, exclusive[i][1]);

        if (second && config_setting_get_member(group, first)) {
            reader_report(reader, second, "cannot go with %s; %s", first,
                          strcmp(first, "steps") == 0 ? "move it into a step"
                                                      : "keep one of the two");
            right = false;
        }
    }
    for (size_t i = 0; i < ARRAY_LENGTH(for_http); i++) {
        const config_setting_t *setting = config_setting_get_member(group, for_http[i]);

        if (setting && !config_setting_get_member(group, "http")) {
            reader_report(reader, setting, "has no use without http; add http = \"/PATH\";");
            right = false;
        }
    }
    return right;
}

/* The order of a group's keys does not count. Neither do fractions, which only durations have. */
// NOLINTNEXTLINE(misc-no-recursion): BOUND_DEPTH ends it.
static uint64_t digest(const config_setting_t *setting, uint64_t position)
{
    const char *name = config_setting_name(setting);
    const char *text = config_setting_get_string(setting);
    struct hash_key key = {{name ? 0 : position, (uint64_t)config_setting_get_int64(setting) +
                                                     (uint64_t)config_setting_get_bool(setting)}};

    if (text)
        key.words[1] = hash_bytes(&key, text, strlen(text));
    for (unsigned i = 0; i < (unsigned)config_setting_length(setting); i++)
        key.words[1] += digest(config_setting_get_elem(setting, i), i);
    return hash_bytes(&key, name ? name : "", name ? strlen(name) : 0);
}

/* Whether the group says more than when to check. */
static bool describes_probe(const config_setting_t *group)
{
    static const char *const schedule[] = {"interval", "timeout", "rise", "fall"};
    int others = config_setting_length(group);

    for (size_t i = 0; i < ARRAY_LENGTH(schedule); i++)
        others -= config_setting_get_member(group, schedule[i]) != NULL;
    return others > 0;
}

/* Moves what the keys own into a new probe_config. */
static bool make_probe(struct reader *reader, const config_setting_t *group,
                       struct check_keys *keys)
{
    struct probe_config *probe = &keys->probe;

    if (probe->transport == CONFIG_TRANSPORT_INHERITED &&
        (probe->kind == CONFIG_PROBE_HTTP || probe->steps || probe->tls))
        probe->transport = CONFIG_TRANSPORT_TCP;
    if (keys->step.send.bytes || keys->step.expect.bytes) {
        if (!make_steps(reader, probe, 1))
            return false;
        probe->steps[0] = keys->step;
        keys->step = (struct probe_step){0};
    }
    probe->references = 1;
    probe->digest = digest(group, 0);
    keys->check.probe = errors_allocated(&reader->errors, malloc(sizeof *probe));
    if (!keys->check.probe)
        return false;
    *keys->check.probe = *probe;
    *probe = (struct probe_config){0};
    return true;
}

bool health_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    struct check_keys keys = {.check = defaults};
    bool right = value_group(reader, key, setting, &keys) && keys_agree(reader, setting) &&
                 (!describes_probe(setting) || make_probe(reader, setting, &keys));

    if (keys.check.timeout_ms == 0)
        keys.check.timeout_ms = keys.check.interval_ms;
    *(struct check_config *)field = keys.check;
    probe_config_clear(&keys.probe);
    free(keys.step.send.bytes);
    free(keys.step.expect.bytes);
    return right;
}
