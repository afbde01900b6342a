/* The table of keys: every name that a file may hold, and how its value is read. */
#pragma once

#include "config/reader/schema.h"

extern const struct key keys_main[];           /* struct config */
extern const struct key keys_endpoint[];       /* struct endpoint_config */
extern const struct key keys_route[];          /* struct route_keys */
extern const struct key keys_route_settings[]; /* struct route_settings */
extern const struct key keys_upstream[];       /* struct upstream_config */
extern const struct key keys_source_file[];    /* const config_setting_t * */

extern const struct key_section keys_sections[];
