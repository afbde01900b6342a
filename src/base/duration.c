#include "base/duration.h"

#include "base/macros.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* 0 for an unknown unit. */
static unsigned unit_ms(const char *text, size_t length)
{
    static const struct {
        const char *name;
        unsigned ms;
    } units[] = {
        {"ms", 1},          {"s", SECOND_MS}, {"sec", SECOND_MS}, {"m", MINUTE_MS},
        {"min", MINUTE_MS}, {"h", HOUR_MS},   {"d", DAY_MS},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        if (strlen(units[i].name) == length && strncasecmp(text, units[i].name, length) == 0)
            return units[i].ms;
    }
    return 0;
}

bool duration_parse(const char *text, double *total_ms)
{
    unsigned previous_ms = UINT32_MAX;

    *total_ms = 0;
    text += strspn(text, " ");
    do {
        char *end;
        double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789."))
            return false;

        const char *unit = end + strspn(end, " ");
        size_t length = 0;
        while (isalpha((unsigned char)unit[length]))
            length++;
        unsigned ms = !*unit && previous_ms == UINT32_MAX ? SECOND_MS : unit_ms(unit, length);
        if (ms == 0 || ms >= previous_ms)
            return false;
        *total_ms += number * ms;
        previous_ms = ms;
        text = unit + length + strspn(unit + length, " ");
    } while (*text);
    return true;
}
