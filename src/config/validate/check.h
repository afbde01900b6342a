/* Whether a health check fits the rest of its endpoint. */
#pragma once

#include "config/reader.h"

/* For the endpoint being read, once all its keys are right. `group` is the key check. */
void validate_check(struct reader *reader, const config_setting_t *group);
