#include "base/text.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    ESCAPE_BYTES = 4
};

/* The length of the UTF-8 character at `at`, or 0 if there is none. */
static size_t decode(const unsigned char *at, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

    *code = at[0];
    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xc0 || at[0] >= 0xf8)
        return 0;

    size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3fU);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(uint32_t code)
{
    bool direction_mark = code == 0x61c || code == 0x200e || code == 0x200f;
    bool separator_or_override = code >= 0x2028 && code <= 0x202e;
    bool isolate = code >= 0x2066 && code <= 0x2069;

    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || direction_mark ||
           separator_or_override || isolate;
}

size_t text_escape(char *out, size_t size, const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    size_t used = 0;

    while (*at) {
        uint32_t code;
        size_t length = decode(at, &code);
        bool plain = length > 0 && !is_control(code);

        if (length == 0)
            length = 1;
        size_t needed = plain ? length : length * ESCAPE_BYTES;
        if (needed >= size - used)
            break;
        if (plain) {
            memcpy(out + used, at, length);
        } else {
            for (size_t i = 0; i < length; i++)
                snprintf(out + used + i * ESCAPE_BYTES, ESCAPE_BYTES + 1, "\\x%02x", at[i]);
        }
        used += needed;
        at += length;
    }
    out[used] = '\0';
    return used;
}

bool text_is_plain(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        uint32_t code;
        size_t length = decode(at, &code);

        if (length == 0 || is_control(code))
            return false;
        at += length;
    }
    return true;
}

const char *text_quote(char *out, size_t size, const char *text)
{
    size_t length = 0;

    for (; *text && length + 2 < size; text++) {
        if (*text == '"' || *text == '\\')
            out[length++] = '\\';
        out[length++] = *text;
    }
    out[length] = '\0';
    return out;
}

char *text_vline(const char *format, va_list arguments)
{
    char text[1200];
    char line[4 * sizeof text];

    vsnprintf(text, sizeof text, format, arguments);
    size_t length = text_escape(line, sizeof line - 1, text);
    memcpy(line + length, "\n", 2);
    return strdup(line);
}

char *text_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *line = text_vline(format, arguments);
    va_end(arguments);
    return line;
}
