/* Whether a health check fits the rest of its route. */
#pragma once

#include "config/reader/reader.h"

/* Once all keys of the endpoint are right. `group` is the key check. */
void validate_check(struct reader *reader, const config_setting_t *group,
                    const struct route_config *route);
