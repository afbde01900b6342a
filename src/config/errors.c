#include "config/errors.h"

#include "base/text.h"
#include "config/schema.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MESSAGE_BYTES = 2048
};

static void append(struct problems *problems, struct place place, const char *message)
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
    char *text = problems_allocated(problems, realloc(problems->text, problems->length + room + 1));
    if (!text)
        return;
    problems->text = text;
    problems->length += text_escape(text + problems->length, room, line);
    text[problems->length++] = '\n';
    text[problems->length] = '\0';
}

void problems_add(struct problems *problems, struct place place, const char *format, ...)
{
    char message[MESSAGE_BYTES];

    if (problems_full(problems))
        return;
    if (++problems->count > BOUND_PROBLEMS) {
        snprintf(message, sizeof message, "more than %d problems; fix those above and check again",
                 BOUND_PROBLEMS);
        place = (struct place){.file = place.file};
    } else {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
    }
    append(problems, place, message);
}

bool problems_full(const struct problems *problems)
{
    return problems->count > BOUND_PROBLEMS || problems->out_of_memory;
}

void *problems_allocated(struct problems *problems, void *memory)
{
    if (!memory)
        problems->out_of_memory = true;
    return memory;
}
