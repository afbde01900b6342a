/* The health check of an endpoint, as part of the configuration. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct config_bytes {
    char *bytes; /* NULL when the key is left out */
    size_t size;
};

enum __attribute__((packed)) config_probe {
    CONFIG_PROBE_STEPS,
    CONFIG_PROBE_HTTP,
    CONFIG_PROBE_DNS,
};

enum __attribute__((packed)) config_transport {
    CONFIG_TRANSPORT_INHERITED, /* UDP if the endpoint serves UDP */
    CONFIG_TRANSPORT_TCP,
    CONFIG_TRANSPORT_UDP,
};

/* Over UDP it has both. */
struct probe_step {
    struct config_bytes send;
    struct config_bytes expect;
};

struct status_range {
    uint16_t first;
    uint16_t last;
};

/* What a check asks of an address. Counted, immutable, and for any thread. */
struct probe_config {
    atomic_uint references;
    enum config_probe kind;
    enum config_transport transport;
    bool has_tls_key; /* true or false, it takes the place of upstream_tls */
    bool skips_verification;
    unsigned port; /* 0 for the upstream's */
    unsigned step_count;
    struct probe_step *steps;      /* `send` and `expect` make one, also for HTTP */
    char *subject;                 /* the HTTP path or the DNS name */
    char *host;                    /* or NULL */
    struct status_range *statuses; /* ends with a zeroed one; NULL for the default */
    struct ssl_ctx_st *tls;        /* or NULL */
    char *tls_server_name;         /* or NULL */
    uint64_t digest;               /* of the keys as written, to tell whether they have changed */
};

struct check_config {
    uint64_t interval_ms; /* 0: there is no check */
    uint64_t timeout_ms;
    unsigned rise;
    unsigned fall;
    struct probe_config *probe; /* counted; NULL if the check only connects */
};

/* The same as `check->probe`, but never NULL. */
const struct probe_config *check_config_probe(const struct check_config *check);

bool check_config_is_udp(const struct check_config *check, bool endpoint_serves_udp);

/* Both take NULL. */
struct probe_config *probe_config_hold(struct probe_config *probe);
void probe_config_release(struct probe_config *probe);

/* Frees what it owns. */
void probe_config_clear(struct probe_config *probe);
