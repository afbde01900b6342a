#include "config/reader/errors.h"

#include "base/text.h"
#include "config/reader/schema.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

enum {
    MESSAGE_BYTES = 2048
};

static void append(struct errors *errors, struct place place, const char *message)
{
    char number[16] = "";
    char endpoint[BOUND_NAME_BYTES + 16] = "";
    char line[2 * MESSAGE_BYTES];

    if (place.line > 0)
        snprintf(number, sizeof number, ":%u", place.line);
    if (place.endpoint)
        snprintf(endpoint, sizeof endpoint, "endpoint \"%.*s\": ", BOUND_NAME_BYTES,
                 place.endpoint);
    snprintf(line, sizeof line, "%.1024s%s: %s%s", place.file, number, endpoint, message);

    size_t room = 4 * strlen(line) + 1;
    char *text = errors_allocated(errors, realloc(errors->text, errors->length + room + 1));
    if (!text)
        return;
    errors->text = text;
    errors->length += text_escape(text + errors->length, room, line);
    text[errors->length++] = '\n';
    text[errors->length] = '\0';
}

void errors_add(struct errors *errors, struct place place, const char *format, ...)
{
    char message[MESSAGE_BYTES];

    if (errors_full(errors))
        return;
    if (++errors->count > BOUND_ERRORS) {
        snprintf(message, sizeof message, "more than %d problems; fix those above and check again",
                 BOUND_ERRORS);
        place = (struct place){.file = place.file};
    } else {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
    }
    append(errors, place, message);
}

bool errors_have(const struct errors *errors, const char *message)
{
    char escaped[4 * MESSAGE_BYTES];

    text_escape(escaped, sizeof escaped, message);
    return errors->text && strstr(errors->text, escaped);
}

void errors_rewind(struct errors *errors, const struct errors *earlier)
{
    errors->count = earlier->count;
    errors->length = earlier->length;
    if (errors->length > 0) {
        errors->text[errors->length] = '\0';
    } else {
        free(errors->text);
        errors->text = NULL;
    }
}

bool errors_full(const struct errors *errors)
{
    return errors->count > BOUND_ERRORS || errors->out_of_memory;
}

void *errors_allocated(struct errors *errors, void *memory)
{
    if (!memory)
        errors->out_of_memory = true;
    return memory;
}

enum {
    PREFIX_BYTES_MIN = 3
};

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Letters to add, drop, change or swap with a neighbour. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][BOUND_KEY_BYTES + 1] = {0};

    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        const size_t *two_above = rows[(i + 1) % 3];

        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            size_t cost = MIN(above[j], row[j - 1]) + 1;
            size_t changed = above[j - 1] + !alike(a[i - 1], b[j - 1]);
            cost = MIN(cost, changed);
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                cost = MIN(cost, two_above[j - 2] + 1);
            row[j] = cost;
        }
    }
    return rows[a_length % 3][b_length];
}

void suggest_offer(struct suggestion *suggestion, const char *candidate)
{
    size_t used = strlen(suggestion->choices);
    snprintf(suggestion->choices + used, sizeof suggestion->choices - used, "%s%s",
             used > 0 ? ", " : "", candidate);

    size_t word_length = strnlen(suggestion->word, BOUND_KEY_BYTES);
    size_t length = strnlen(candidate, BOUND_KEY_BYTES);
    size_t shorter = MIN(word_length, length);
    size_t distance = edit_distance(suggestion->word, word_length, candidate, length);
    bool prefix =
        shorter >= PREFIX_BYTES_MIN && strncasecmp(suggestion->word, candidate, shorter) == 0;

    if ((prefix || distance <= MAX(length / 3, 1)) &&
        (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
