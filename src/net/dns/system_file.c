#include "net/dns/system_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int system_file_read(const char *path, char **text)
{
    FILE *file = fopen(path, "re");
    char *content = NULL;
    size_t size = 0;
    int error = 0;

    if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return -errno;
    if (!file || getdelim(&content, &size, '\0', file) < 0) {
        if (file && !feof(file) && errno != EISDIR)
            error = -errno;
        free(content);
        content = error ? NULL : strdup("");
    }
    if (file)
        fclose(file);
    if (!content)
        return error ? error : -ENOMEM;
    *text = content;
    return 0;
}

char *system_file_next_line(char **rest)
{
    char *line = strsep(rest, "\n");

    return strsep(&line, "#");
}
