/*
 * The configuration as one immutable value. Endpoints are counted, so that a
 * long session keeps alive only the endpoint that admitted it. Any thread may release one.
 */
#pragma once

#include "base/address.h"
#include "base/cidr.h"
#include "base/log.h"
#include "config/check.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum config_model {
    CONFIG_MODEL_SINGLE,
    CONFIG_MODEL_SHARED,
    CONFIG_MODEL_POOL,
};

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

/* Whom a bandwidth cap covers, from the narrowest on. */
enum bandwidth_scope {
    BANDWIDTH_SESSION,
    BANDWIDTH_SOURCE,
    BANDWIDTH_ENDPOINT,
    BANDWIDTH_SCOPES
};

/* In bytes a second. */
#define BANDWIDTH_MIN 125
#define BANDWIDTH_MAX UINT64_C(125000000000)

struct upstream_config {
    struct address address; /* ADDRESS_IP, ADDRESS_NAME or ADDRESS_UNIX */
    unsigned weight;
    unsigned max_sessions; /* 0 for no cap */
    bool backup;
    bool is_srv; /* the address is the name of SRV records, and has no port */
    unsigned line;
};

/* Upstreams to choose from: at least one, and no address twice. */
struct route_config {
    struct upstream_config *upstreams;
    size_t upstream_count;
};

struct name_map;
struct ssl_ctx_st;

/* A certificate with its key and the rest of its settings, loaded and ready for SSL_new. */
struct certificate_config {
    struct ssl_ctx_st *context;
    char *path;      /* NULL for an upstream_tls that offers no certificate */
    int64_t expires; /* in Unix time */
    bool is_repeat;  /* an earlier one of the endpoint has this path; upstream_tls comes last */
};

/* Defaults are filled in. A time-out of 0 is off. */
struct endpoint_config {
    atomic_uint references;
    char *name;
    struct address *listen;
    size_t listen_count;
    bool tcp;
    bool udp;
    bool echo;
    struct route_config *routes; /* none for echo; `forward`, if given, is the last */
    size_t route_count;
    enum config_balance balance;
    struct check_config check;
    enum config_on_down on_down;
    enum config_all_down when_all_down;
    unsigned queue_size;
    uint64_t queue_ms;
    uint64_t slow_start_ms;
    uint64_t tcp_idle_ms;
    uint64_t udp_idle_ms;
    uint64_t half_close_ms;
    uint64_t connect_ms;
    uint64_t handshake_ms;
    bool reuseport;
    struct ip_list sources; /* owned, sorted, and with port 0; if empty, the kernel chooses */
    bool has_replies;       /* each datagram is an exchange of its own */
    unsigned replies;
    bool keep_tos;
    bool log_sessions;
    uint32_t max_sessions; /* 0: what the descriptor limit allows */

    /* 0 or NULL for none. */
    uint32_t max_sessions_per_source;
    uint32_t session_rate_per_source;
    uint32_t datagram_rate_per_source;
    uint64_t bandwidth[BANDWIDTH_SCOPES]; /* in bytes a second, for each direction */
    struct cidr_set *allow;
    struct cidr_set *deny;
    struct cidr_set *accept_proxy;
    unsigned send_proxy; /* the version */

    struct certificate_config *certificates; /* of `tls`; none if it is not terminated */
    size_t certificate_count;
    struct name_map *certificate_names;
    struct name_map *route_names; /* NULL without `routes` */
    bool has_forward;
    struct certificate_config upstream_tls; /* its context is NULL without the key */
    char *upstream_server_name;             /* or NULL */
};

/* Defaults are filled in, and the counts agree with the model. */
struct io_config {
    enum config_model model;
    unsigned lanes;
    unsigned threads; /* that run lanes: 1 in single, `lanes` in pool */
    unsigned workers;
    bool busy_poll;
};

struct config {
    struct io_config io;
    struct io_config io_written; /* 0 for each count that the file leaves to the default */
    uint64_t drain_ms;
    uint64_t linger_ms;
    enum log_level log_level;
    enum log_format log_format;
    bool log_sessions;
    union ip *nameservers; /* with ports; none for the system's */
    size_t nameserver_count;
    struct endpoint_config **endpoints;
    size_t endpoint_count;
    char *warnings; /* escaped lines that each end in a newline, or NULL */
    /* Each has a name and one address to listen on, or is NULL. */
    struct endpoint_config *control;
    struct endpoint_config *metrics;
};

/* The first and the last take NULL. */
void config_free(struct config *config);
struct endpoint_config *endpoint_config_hold(struct endpoint_config *endpoint);
void endpoint_config_release(struct endpoint_config *endpoint);

/* A copy with its name, addresses, time-outs and caps alone. NULL when out of memory. */
struct endpoint_config *endpoint_config_outline(const struct endpoint_config *endpoint);

/* By enum config_model and enum config_balance. Both end with NULL. */
extern const char *const config_model_names[];
extern const char *const config_balance_names[];

/* `server_name` is as a client sent it, or empty. Without a match this is the first certificate. */
const struct certificate_config *config_certificate_for(const struct endpoint_config *endpoint,
                                                        const char *server_name);

/* The index in `routes`. Without a match it is that of `forward`, or else `route_count`. */
size_t config_route_for(const struct endpoint_config *endpoint, const char *server_name);
