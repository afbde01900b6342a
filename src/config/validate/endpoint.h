/* Checks that the keys of one endpoint go together. */
#pragma once

#include "config/reader/reader.h"

/* Looks at reader->draft, which was read from `group`, with no error if `keys_right`. */
void validate_endpoint(struct reader *reader, const config_setting_t *group, bool keys_right);
