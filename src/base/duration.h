/* Durations as people write them. */
#pragma once

#include <stdbool.h>

enum {
    SECOND_MS = 1000,
    MINUTE_MS = 60000,
    HOUR_MS = 3600000,
    DAY_MS = 86400000
};

/* Takes "30s", "1.5 h", "1h30m" with the larger unit first, and "30" as seconds. */
bool duration_parse(const char *text, double *total_ms);
