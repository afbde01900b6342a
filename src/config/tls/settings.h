/* The tls and upstream_tls keys. */
#pragma once

#include "config/reader.h"

/* These take the whole struct endpoint_config, and leave OpenSSL's error queue empty. */
key_read_fn tls_read;
key_read_fn tls_read_upstream;

/* One group of either key as written. */
struct tls_keys {
    const config_setting_t *certificate;
    const config_setting_t *key;
    const config_setting_t *ca;
    const config_setting_t *alpn;
    const config_setting_t *server_name;
};
