/* Warns of a route by which a client gets past the tls.client_ca or tls.crl of another route. */
#pragma once

#include "config/reader/reader.h"

/* Looks at reader->draft, which was read from `group` and whose keys are right. */
void validate_client_ca(struct reader *reader, const config_setting_t *group);
