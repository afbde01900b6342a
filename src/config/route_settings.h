/* The settings that a route takes from its endpoint, unless it has keys of its own for them. */
#pragma once

#include "base/ip.h"
#include "config/check.h"
#include "config/routing/name_map.h"

#include <net/if.h>

enum config_balance {
    CONFIG_BALANCE_ROUND_ROBIN,
    CONFIG_BALANCE_LEAST_SESSIONS,
    CONFIG_BALANCE_SOURCE_HASH,
};

enum config_on_down {
    CONFIG_ON_DOWN_KEEP,
    CONFIG_ON_DOWN_CLOSE,
};

enum config_all_down {
    CONFIG_ALL_DOWN_TRY,
    CONFIG_ALL_DOWN_REFUSE,
    CONFIG_ALL_DOWN_QUEUE,
};

struct ssl_ctx_st;

/* A certificate with its key and the rest of its settings, loaded and ready for SSL_new. */
struct certificate_config {
    struct ssl_ctx_st *context;
    char *path;     /* NULL for an upstream_tls that offers no certificate */
    int64_t starts; /* in Unix time */
    int64_t expires;
    uint64_t key_kind; /* the same for two keys of one algorithm and curve */
};

struct tls_config {
    struct certificate_config *certificates;
    size_t count; /* 0 if TLS is not terminated */
    struct name_map *names;
    struct name_values defaults; /* the first certificate, and the others for any of its names */
};

struct upstream_tls_config {
    struct certificate_config own; /* its context is NULL without the key */
    char *server_name;             /* or NULL */
};

struct replies_config {
    unsigned count;
    bool is_set; /* each datagram is an exchange of its own */
};

/* Each field is one key. A time-out of 0 is off. */
struct route_settings {
    struct tls_config tls;
    enum config_balance balance;
    enum config_on_down on_down;
    enum config_all_down when_all_down;
    unsigned queue_size;
    uint64_t queue_ms;
    uint64_t slow_start_ms;
    uint64_t connect_ms;
    struct check_config check;
    struct ip_list sources;          /* sorted, and with port 0; if empty, the kernel chooses */
    char source_interface[IFNAMSIZ]; /* or empty */
    bool transparent;
    struct replies_config replies;
    unsigned send_proxy;  /* the version, or 0 */
    bool send_proxy_tlvs; /* may be inherited by a route that sends no header of version 2 */
    struct upstream_tls_config upstream_tls;
};

extern const struct route_settings route_settings_defaults;

/* By enum config_balance. It ends with NULL. */
extern const char *const config_balance_names[];

/* Frees what it owns, which is all that it does not share with `inherited`. */
void route_settings_clear(struct route_settings *settings, const struct route_settings *inherited);

/* The name of a key among them that works over TCP only, or NULL. */
const char *route_settings_tcp_only_key(const struct route_settings *settings);

static inline bool route_settings_send_tlvs(const struct route_settings *settings)
{
    return settings->send_proxy == 2 && settings->send_proxy_tlvs;
}

/*
 * Lists the context of the best certificate with each kind of key, the best first, and returns
 * their number, from 1 to `max`. `server_name` is as a client sent it, or empty.
 */
size_t tls_config_contexts(const struct tls_config *tls, const char *server_name,
                           struct ssl_ctx_st **contexts, size_t max);
