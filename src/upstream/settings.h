/*
 * How the upstreams of a group are chosen, reached and checked. It is a copy, so it keeps no
 * configuration alive. Counted, immutable, and for any thread.
 */
#pragma once

#include "config/config.h"
#include "net/outgoing.h"
#include "net/tls/handshake.h"

struct group_settings {
    atomic_uint references;

    enum config_balance balance;
    enum config_all_down when_all_down;
    uint64_t slow_start_ms;
    struct check_config check;
    bool udp; /* the checks go over UDP */
    uint64_t connect_ms;
    struct ip_list sources;
    char source_interface[IFNAMSIZ];
    bool transparent;
    unsigned send_proxy;    /* the version, or 0 */
    struct ssl_ctx_st *tls; /* or NULL */
    char *tls_server_name;  /* or NULL */
};

/* Returns NULL when out of memory. */
struct group_settings *group_settings_create(const struct route_config *route);
struct group_settings *group_settings_hold(struct group_settings *settings);

/* Takes NULL. */
void group_settings_release(struct group_settings *settings);

static inline bool group_settings_has_check(const struct group_settings *settings)
{
    return settings->check.interval_ms > 0;
}

/* It points into the settings. A check has no client, and gives NULL. */
static inline struct outgoing group_settings_outgoing(const struct group_settings *settings,
                                                      const union ip *client)
{
    return (struct outgoing){settings->sources,
                             *settings->source_interface ? settings->source_interface : NULL,
                             settings->transparent ? client : NULL};
}

/* As tls_connect, for a stream to this upstream. */
int group_settings_start_tls(const struct group_settings *settings, struct stream *stream,
                             struct share *share, const char *endpoint_name,
                             const struct address *upstream);
