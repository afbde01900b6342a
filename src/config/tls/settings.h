/* The keys tls, upstream_tls and check.tls. */
#pragma once

#include "config/reader/reader.h"

/* These leave OpenSSL's error queue empty. */
key_read_fn tls_read;          /* struct tls_config */
key_read_fn tls_read_upstream; /* struct upstream_tls_config */
key_read_fn tls_read_check;    /* takes the whole struct probe_config */

/* The name of one ALPN protocol, or NULL after an error. */
const char *tls_read_protocol(struct reader *reader, const config_setting_t *setting);

enum min_version {
    MIN_VERSION_1_2,
    MIN_VERSION_1_3,
    MIN_VERSION_UNSET,
};

/* One group of any of these keys as written. */
struct tls_keys {
    const config_setting_t *certificate;
    const config_setting_t *key;
    const config_setting_t *ca;
    const config_setting_t *crl;
    const config_setting_t *alpn;
    const config_setting_t *ciphers;
    const config_setting_t *server_name;
    enum min_version min_version;
    bool verify;
};
