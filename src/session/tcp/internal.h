/* A TCP session's set-up, for the files of this folder. */
#pragma once

#include "net/connect.h"
#include "net/tls/client_hello.h"
#include "session/tcp/setup.h"

/* All that a session needs only until it relays. */
struct setup {
    struct relay *relay;
    struct endpoint *endpoint; /* counted */
    struct coroutine coroutine;
    struct delay deadline;
    struct branch wakeup; /* of a stream, or of its handshake */
    uint64_t handshake_began_ms;
    uint64_t header_ms; /* how long the PROXY header took, which detect_timeout leaves out */
    const char *state;
    struct setup_origin origin;

    struct client_hello hello;
    size_t route;     /* of the endpoint; ROUTE_NONE for echo */
    bool has_hello;   /* or has sent something else */
    bool awaits_name; /* for a TLV, and only for detect_timeout if the client is silent */
    struct upstream_group *group; /* NULL for echo, and until the route is known */
    struct tried tried;
    struct queue_place *place; /* while it is queued */
    struct branch queued;
    enum close_reason failure; /* of the last attempt */
    bool has_unread;           /* bytes are known to wait in the client's socket */
    bool is_slow;              /* connecting has taken so long that the client is watched */
    uint64_t connect_began_ns;
    size_t header_sent; /* of the PROXY header to the upstream */
    struct connector connector;
};

static inline struct session *session_of(const struct setup *setup)
{
    return &setup->relay->session;
}

static inline struct stream *client_of(const struct setup *setup)
{
    return &setup->relay->streams[SIDE_CLIENT];
}

static inline const struct route_settings *settings_of(const struct setup *setup)
{
    const struct endpoint_config *config = setup->endpoint->config;

    return setup->route == ROUTE_NONE ? &config->settings : config->routes[setup->route].settings;
}

static inline struct share *share_of(const struct setup *setup)
{
    return setup->endpoint->core->share;
}
