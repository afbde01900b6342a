/* Which certificates of a `tls` list serve which server names. */
#pragma once

#include "config/route_settings.h"

/* Fills in `names` and `defaults` from the loaded certificates. Returns false when out of memory.
 */
bool tls_index_names(struct tls_config *tls);
