/* Loads a certificate, its chain and its key into a context. */
#pragma once

#include "config/reader.h"

/* `key` may be NULL. Fills in the path and the expiry, and warns if the dates are wrong. */
bool certificate_load(struct reader *reader, const config_setting_t *chain,
                      const config_setting_t *key, struct certificate_config *certificate);

/* Gives `index` to those of its names that have no value yet. Returns false when out of memory. */
bool certificate_add_names(const struct certificate_config *certificate, struct name_map *names,
                           size_t index);

void certificate_clear(struct certificate_config *certificate);
