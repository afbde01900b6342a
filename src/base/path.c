#include "base/path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *path_directory(const char *path)
{
    const char *slash = strrchr(path, '/');
    char *directory = slash ? strndup(path, (size_t)(slash - path) + 1) : strdup(".");

    if (!directory)
        return NULL;
    char *real = realpath(directory, NULL);
    free(directory);
    return real;
}

char *path_join(const char *directory, const char *path)
{
    char *joined;

    if (asprintf(&joined, "%s/%s", *path == '/' ? "" : directory, path) < 0)
        return NULL;
    char *out = joined;
    for (const char *at = joined; *at;) {
        if (at[0] == '/' && at[1] == '/')
            at++;
        else if (strncmp(at, "/./", 3) == 0)
            at += 2;
        else
            *out++ = *at++;
    }
    *out = '\0';
    return joined;
}
