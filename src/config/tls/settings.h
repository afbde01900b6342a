/* The keys tls, upstream_tls and check.tls. */
#pragma once

#include "config/reader.h"

/* These take the whole struct endpoint_config, and leave OpenSSL's error queue empty. */
key_read_fn tls_read;
key_read_fn tls_read_upstream;

key_read_fn tls_read_check; /* the same, for the whole struct probe_config */

/* Fills in `is_repeat` and `certificate_names`, once all keys have been read without an error. */
void tls_index_certificates(struct reader *reader, struct endpoint_config *endpoint);

/* One group of any of these keys as written. */
struct tls_keys {
    const config_setting_t *certificate;
    const config_setting_t *key;
    const config_setting_t *ca;
    const config_setting_t *alpn;
    const config_setting_t *server_name;
    bool verify;
};
