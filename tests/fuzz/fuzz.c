#include "fuzz.h"

#include "base/log.h"
#include "base/text.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count;
    log_set_level(LOG_LEVEL_ERROR);
    fuzz_prepare(**arguments);
    return 0;
}

void fuzz_seed(const void *bytes, size_t size)
{
    static unsigned count;
    const char *corpus = getenv("ARKNET_CORPUS");
    char *path;

    if (!corpus)
        return;
    REQUIRE(asprintf(&path, "%s/seed-%u", corpus, count++) > 0);
    FILE *file = fopen(path, "w");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    free(path);
}

void fuzz_seed_text(const char *text)
{
    fuzz_seed(text, strlen(text));
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void *fuzz_copy(const void *bytes, size_t size)
{
    void *copy = malloc(size); // NOLINT(clang-analyzer-optin.portability.UnixAPI): ASan takes 0.

    REQUIRE(copy);
    return memcpy(copy, bytes, size);
}

bool fuzz_json_is_plain(const char *text)
{
    json_t *parsed = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    bool plain = parsed && (text_is_plain(text) || fuzz_lines_are_plain(text));

    json_decref(parsed);
    return plain;
}

bool fuzz_lines_are_plain(const char *lines)
{
    bool plain = *lines;

    while (plain && *lines) {
        size_t length = strcspn(lines, "\n");
        char *line = strndup(lines, length);

        plain = lines[length] == '\n' && text_is_plain(line);
        free(line);
        lines += length + 1;
    }
    return plain;
}
