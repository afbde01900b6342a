/* What the sessions of all lanes share. Any lane may use it. */
#pragma once

#include "net/quota.h"
#include "net/tls/handshake.h"

struct server_shared {
    struct quotas quotas;
    struct share *pipes;
    atomic_uint_fast64_t last_session_id;
    atomic_bool log_sessions;
    uint64_t drain_started_ms;             /* set before any lane hears of the drain */
    atomic_uint udp_ports[UINT16_MAX + 1]; /* how many of our sockets listen on each */
};
