/* Which certificates of a `tls` list serve which server names. */
#pragma once

#include "config/route_settings.h"

/* Fills in `names` and `defaults` from the loaded certificates. Returns false when out of memory.
 */
bool tls_index_names(struct tls_config *tls);

/* Whether the certificate has expired, and every client that it could serve gets another one. */
bool tls_is_superseded(const struct tls_config *tls, size_t index);
