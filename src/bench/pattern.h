/* Random bytes without end, which can be sent and checked at any position without copying. */
#pragma once

#include <stdint.h>

enum {
    /* The bytes repeat after a prime number, so that a lost or doubled block shows. */
    PATTERN_PERIOD = 262139,
    /* How many can be taken from any position. */
    PATTERN_SPAN = 1 << 20,
};

struct pattern {
    int fd; /* the same bytes, for sendfile */
    char *bytes;
};

/* Returns 0 or a negative errno. It lasts as long as the process. */
int pattern_create(struct pattern *pattern);

static inline const char *pattern_at(const struct pattern *pattern, uint64_t position)
{
    return pattern->bytes + position % PATTERN_PERIOD;
}
