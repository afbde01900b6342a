/* The counters in an endpoint's record. They travel by name, so that a release can add some. */
#pragma once

#include "server/stats/stats.h"
#include "upgrade/wire.h"

enum {
    COUNTERS = sizeof(struct counters) / sizeof(counter),
    COUNTER_NAME_BYTES = 48,
};

struct counter_names {
    char names[COUNTERS][COUNTER_NAME_BYTES];
};

void counter_names_init(struct counter_names *out);

void counters_save(struct wire_message *message, const struct counter_names *names,
                   const struct endpoint_stats *stats, enum protocol protocol);

/* Adds to lane 0's counters, and skips the names that this version does not know. */
void counters_load(struct wire_reader *record, const struct counter_names *names,
                   struct endpoint_stats *stats, enum protocol protocol);
