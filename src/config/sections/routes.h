/* The routes key: a `forward` for each group of server names. */
#pragma once

#include "config/sections/keys.h"

key_read_fn routes_read; /* takes the whole struct endpoint_config */

/* One route as written. */
struct route_keys {
    const config_setting_t *server_name;
    const config_setting_t *forward;
};

/* Why a client could not send `text` as a server name, or NULL. */
const char *routes_refuse_name(const char *text);
