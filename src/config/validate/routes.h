/* Checks that each route of an endpoint can get a client. */
#pragma once

#include "config/reader/reader.h"

struct selector_value {
    struct config_bytes value; /* as the index takes it, and followed by a NUL */
    const config_setting_t *setting;
};

struct selector_values {
    struct selector_value *values;
    size_t count;
};

/* The selectors of one route as written, apart from its clients. */
struct route_selectors {
    const config_setting_t *group;
    struct selector_values of[SELECTOR_COUNT];
};

static inline bool selectors_need_hello(const struct route_selectors *selectors)
{
    return selectors->of[SELECTOR_NAME].count > 0 || selectors->of[SELECTOR_ALPN].count > 0;
}

/* A bit for each enum detect that the route takes. Without the key, all bits are set. */
unsigned selectors_detect_mask(const struct route_selectors *selectors);

/* For the first `count` routes of reader->draft, whose keys are right and which are indexed. */
void validate_routes(struct reader *reader, const struct route_selectors *selectors, size_t count);
