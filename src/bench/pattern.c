#include "bench/pattern.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>
#include <uv.h>

int pattern_create(struct pattern *pattern)
{
    const size_t size = PATTERN_PERIOD + PATTERN_SPAN;

    pattern->fd = memfd_create("pattern", MFD_CLOEXEC);
    if (pattern->fd < 0 || ftruncate(pattern->fd, (off_t)size) < 0)
        return -errno;
    pattern->bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, pattern->fd, 0);
    if (pattern->bytes == MAP_FAILED)
        return -errno;

    int error = uv_random(NULL, NULL, pattern->bytes, PATTERN_PERIOD, 0, NULL);
    for (size_t i = PATTERN_PERIOD; i < size; i++)
        pattern->bytes[i] = pattern->bytes[i - PATTERN_PERIOD];
    return error;
}
