/*
 * The configuration as one immutable value. Endpoints are counted, so that a
 * long session keeps alive only the endpoint that admitted it. Any thread may release one.
 */
#pragma once

#include "base/address.h"
#include "base/cidr.h"
#include "base/log.h"
#include "config/route_settings.h"
#include "config/routing/route_index.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum config_model {
    CONFIG_MODEL_SINGLE,
    CONFIG_MODEL_SHARED,
    CONFIG_MODEL_POOL,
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
    /* Where it is written. Only the load may use these. NULL is the file of the endpoint. */
    const char *file;
    unsigned line;
};

/* A route, or the `forward` of an endpoint. */
struct route_config {
    char *name;                        /* NULL in an endpoint that has no `routes` */
    struct upstream_config *upstreams; /* at least one, and no address twice */
    size_t upstream_count;
    struct route_settings *settings; /* its own, or those of the endpoint */
    struct cidr_set *clients;        /* or NULL */
    bool tcp;
    bool udp;
    /* It checks or reaches its upstreams in its own way, so no other route shares their health. */
    bool has_own_upstreams;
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
    struct route_index *route_index;      /* NULL without `routes` */
    struct route_config **routes_by_name; /* likewise */
    bool has_forward;
    bool terminates_tls; /* it does, or one of its routes */
    bool sends_tlvs;     /* likewise */
    bool reads_quic;     /* a route for UDP needs to know whether a client speaks it */
    uint64_t detect_ms;  /* 0: a silent client is waited for */
    struct route_settings settings;
    uint64_t tcp_idle_ms;
    uint64_t udp_idle_ms;
    uint64_t exchange_idle_ms;
    uint64_t half_close_ms;

    uint64_t handshake_ms;
    bool reuseport;
    bool freebind;

    bool keep_tos;
    bool offload;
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

    /* The key `defaults`, held, which owns the settings that are taken from it; or NULL. */
    struct endpoint_config *defaults;
    bool has_default_routes; /* so that their settings own nothing */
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

/* By enum config_model. It ends with NULL. */
extern const char *const config_model_names[];

/* The index in `routes`, ROUTE_NONE or ROUTE_UNSETTLED. `forward` takes whom no route takes. */
size_t config_route_for(const struct endpoint_config *endpoint, const struct route_query *query);

/* Or NULL. */
const struct route_config *config_find_route(const struct endpoint_config *endpoint,
                                             const char *name);

/* Starts zeroed. */
struct certificate_cursor {
    size_t settings; /* 0 for the endpoint's, and then those of each route */
    size_t index;
};

/* Goes through the certificates of an endpoint and its routes, and then returns NULL. */
const struct certificate_config *config_next_certificate(const struct endpoint_config *endpoint,
                                                         struct certificate_cursor *cursor);

/* The name under which its upstreams are kept apart from those of other routes, or "". */
static inline const char *route_config_scope(const struct route_config *route)
{
    return route->has_own_upstreams ? route->name : "";
}
