/* Refuses what `offload` cannot work with. */
#pragma once

#include "config/reader/reader.h"

/* Looks at reader->draft, which was read from `group`. */
void validate_offload(struct reader *reader, const config_setting_t *group);
