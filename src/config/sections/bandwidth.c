#include "config/sections/bandwidth.h"

#include "base/macros.h"
#include "config/reader/reader.h"
#include "config/reader/value.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define EXAMPLES "\"10MB/s\" for bytes or \"10Mbit/s\" for bits"
#define NO_UNIT "the unit could be bytes or bits; write " EXAMPLES
#define UNKNOWN_UNIT                                                                               \
    "unknown unit; write B, kB, MB, GB, KiB, MiB, GiB, bit, kbit, Mbit or Gbit, and then /s"

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* Moves `text` past the word if it begins with it, in any case. */
static bool take(const char **text, const char *word)
{
    bool found = strncasecmp(*text, word, strlen(word)) == 0;

    *text += found ? strlen(word) : 0;
    return found;
}

static bool take_number(const char **text, double *number)
{
    bool has_digit = false;

    for (*number = 0; isdigit((unsigned char)**text); ++*text, has_digit = true)
        *number = *number * 10 + (**text - '0');
    if (take(text, ".")) {
        double scale = 1;
        for (; isdigit((unsigned char)**text); ++*text, has_digit = true)
            *number += (**text - '0') * (scale /= 10);
    }
    return has_digit;
}

static double take_prefix(const char **text)
{
    static const char *const prefixes[] = {"k", "M", "G", "T"};
    double decimal = 1;
    double binary = 1;

    for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++) {
        decimal *= 1000;
        binary *= 1024;
        if (take(text, prefixes[i]))
            return take(text, "i") ? binary : decimal;
    }
    return 1;
}

static bool is_per_second(const char *text)
{
    if (take(&text, "/")) {
        text = skip_spaces(text);
        if (!take(&text, "second") && !take(&text, "sec") && !take(&text, "s"))
            return false;
    } else if (!take(&text, "ps")) {
        return false;
    }
    return !*skip_spaces(text);
}

/*
 * A lone b or B tells bits from bytes only if the writer has minded the case: tc, for one, takes
 * "mbps" for megabytes. The k of "kbps" is small by right.
 */
static bool minds_case(const char *unit, const char *letter)
{
    if (*letter == 'B')
        return letter[1] != 'P';
    return isupper((unsigned char)*unit) || take(&unit, "kbps") || take(&unit, "bps");
}

/* Returns what is wrong with the text, or NULL. */
static const char *parse(const char *text, double *bytes)
{
    text = skip_spaces(text);
    if (!take_number(&text, bytes))
        return "not a positive number and a unit; write " EXAMPLES;
    if (*text == ',')
        return "a comma could mark decimals or thousands; write \"1.5MB/s\" or \"1500kB/s\"";

    const char *unit = text = skip_spaces(text);
    *bytes *= take_prefix(&text);
    const char *letter = text;
    if (take(&text, "bits") || take(&text, "bit")) {
        *bytes /= 8;
    } else if (!take(&text, "bytes") && !take(&text, "byte")) {
        if (!take(&text, "b"))
            return !*skip_spaces(text) || is_per_second(skip_spaces(text)) ? NO_UNIT : UNKNOWN_UNIT;
        if (!minds_case(unit, letter))
            return NO_UNIT;
        *bytes /= *letter == 'b' ? 8 : 1;
    }
    text = skip_spaces(text);
    if (!*text)
        return "an amount and not a rate; add /s, as in \"10MB/s\"";
    return is_per_second(text) ? NULL : UNKNOWN_UNIT;
}

bool bandwidth_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                    void *field)
{
    const char *text = config_setting_get_string(setting);
    double bytes;

    (void)key;
    if (config_setting_type(setting) == CONFIG_TYPE_BOOL && !config_setting_get_bool(setting))
        return true;
    if (config_setting_is_number(setting)) {
        reader_report(reader, setting,
                      "a bare number could be bytes or bits; write " EXAMPLES
                      ", or false for no cap");
        return false;
    }
    if (!text)
        return value_mismatch(reader, setting, "a rate such as \"10MB/s\", or false for no cap");

    const char *why = parse(text, &bytes);
    if (!why && (bytes < BANDWIDTH_MIN - 0.5 || bytes > (double)BANDWIDTH_MAX))
        why = "out of range; use \"1kbit/s\" to \"1Tbit/s\", or false for no cap";
    if (why)
        reader_report(reader, setting, "\"%.200s\": %s", text, why);
    else
        *(uint64_t *)field = (uint64_t)(2 * bytes + 1) / 2;
    return !why;
}
