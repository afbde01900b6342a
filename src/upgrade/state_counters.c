#include "upgrade/state_counters.h"

#include <stdio.h>
#include <string.h>

static void name_counters(struct counter_names *out, size_t offset, size_t size, const char *group,
                          const char *const *members)
{
    for (size_t i = 0; i < size / sizeof(counter); i++) {
        char *name = out->names[offset / sizeof(counter) + i];
        if (members)
            snprintf(name, COUNTER_NAME_BYTES, "%s.%s", group, members[i]);
        else
            snprintf(name, COUNTER_NAME_BYTES, "%s.%zu", group, i);
    }
}

void counter_names_init(struct counter_names *out)
{
#define NAME(field, members)                                                                       \
    name_counters(out, offsetof(struct counters, field), sizeof((struct counters *)NULL)->field,   \
                  #field, members)
    NAME(bytes, NULL);
    NAME(datagrams, NULL);
    NAME(opened, NULL);
    NAME(closed, close_reason_names);
    NAME(refused, refusal_names);
    NAME(dropped, drop_reason_names);
    NAME(connects, NULL);
    NAME(connect_us, NULL);
    NAME(offloaded, NULL);
    NAME(queue_waits, NULL);
    NAME(queue_wait_ms, NULL);
    NAME(handshakes, NULL);
}

void counters_save(struct wire_message *message, const struct counter_names *names,
                   const struct endpoint_stats *stats, enum protocol protocol)
{
    struct counters sum = {0};

    stats_sum(stats, protocol, &sum);
    for (size_t i = 0; i < COUNTERS; i++) {
        uint64_t value = ((counter *)&sum)[i];
        if (value > 0) {
            pack_text(message, names->names[i]);
            pack_number(message, value);
        }
    }
    pack_text(message, "");
}

void counters_load(struct wire_reader *record, const struct counter_names *names,
                   struct endpoint_stats *stats, enum protocol protocol)
{
    for (const char *name; *(name = unpack_text(record));) {
        uint64_t value = unpack_number(record, UINT64_MAX);
        for (size_t i = 0; i < COUNTERS; i++)
            if (strcmp(name, names->names[i]) == 0)
                counter_add((counter *)stats_counters(stats, 0, protocol) + i, value);
    }
}
