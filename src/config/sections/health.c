#include "config/sections/health.h"

#include "config/schema.h"
#include "config/value.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HEX_WANTED "pairs of hexadecimal digits in quotes, as in \"00ff\" or \"00 ff\""

static const struct check_config defaults = {.interval_ms = 2000, .rise = 2, .fall = 3};

bool health_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    struct check_config *check = field;

    *check = defaults;
    bool right = value_group(reader, key, setting, check);
    if (check->timeout_ms == 0)
        check->timeout_ms = check->interval_ms;
    return right;
}

static bool store(struct reader *reader, const config_setting_t *setting, const char *bytes,
                  size_t size, struct config_bytes *field)
{
    const char *name = config_setting_name(setting);
    int stem = (int)strcspn(name, "_");

    if (field->bytes) {
        reader_report(reader, setting, "%.*s and %.*s_hex are both set; keep one of the two", stem,
                      name, stem, name);
        return false;
    }
    if (size > BOUND_CHECK_BYTES) {
        reader_report(reader, setting, "too long; use at most %d bytes", BOUND_CHECK_BYTES);
        return false;
    }
    field->bytes = problems_allocated(&reader->problems, calloc(size + 1, 1));
    if (!field->bytes)
        return false;
    memcpy(field->bytes, bytes, size);
    field->size = size;
    return true;
}

bool health_read_text(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    const char *text = value_string(reader, setting, "text in quotes, as in \"PING\\r\\n\"");

    (void)key;
    return text && store(reader, setting, text, strlen(text), field);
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
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return value_mismatch(reader, setting, HEX_WANTED);
        bytes[size++] = (char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
        text += 2;
    }
    return store(reader, setting, bytes, size, field);
}
