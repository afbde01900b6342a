/* Whether the kernel carries a UDP session, or why it does not. */
#pragma once

enum offload_state {
    OFFLOAD_NEW,
    OFFLOAD_UNCONFIRMED,
    OFFLOAD_UNAVAILABLE,
    OFFLOAD_SETTINGS,
    OFFLOAD_QUIC,
    OFFLOAD_FAMILY,
    OFFLOAD_NO_ROUTE,
    OFFLOAD_NO_NEIGHBOUR,
    OFFLOAD_INTERFACE,
    OFFLOAD_FULL,
    OFFLOAD_UPSTREAM_DOWN,
    OFFLOAD_ACTIVE, /* those before it are the reasons */
    OFFLOAD_STATE_COUNT
};

extern const char *const offload_reason_names[OFFLOAD_ACTIVE];
