/* What the program in the kernel and the daemon share. The layout is the same for every ABI. */
#pragma once

#include <linux/types.h>

enum {
    OFFLOAD_SESSIONS_MAX = 65536,
    LOOPBACK_INTERFACE = 1, /* in every network namespace */
};

/* In network order. An IPv4 address takes the first word, and the others are zero. */
struct offload_tuple {
    __u32 source[4];
    __u32 destination[4];
    __u16 ports[2];
};

/* The datagrams of one direction of a session, as they arrive. */
struct offload_key {
    struct offload_tuple tuple;
    __u32 interface;
    __u32 is_ipv6;
};

/* The way to one peer. */
struct offload_hop {
    __u32 interface;
    __u32 mtu;
    __u32 family; /* of the neighbour, or 0 if the peer is on this machine */
    __u32 neighbour[4];
};

struct offload_rule {
    struct offload_tuple tuple; /* with which the datagrams leave */
    struct offload_hop hop;
    __u32 address_change; /* of the checksum, as a one's complement sum */
    __u32 port_change;
    __u32 tos_mask;
    __u32 leaves_quic; /* a datagram that may begin a QUIC connection goes to the socket */
    __u32 state;       /* the index of its offload_direction */
};

/* The daemon maps these into its memory. Each has a cache line of its own. */
struct __attribute__((aligned(64))) offload_direction {
    __aligned_u64 datagrams; /* that the program has forwarded */
    __aligned_u64 bytes;
    __aligned_u64 passed; /* datagrams that it has left to the socket */
    /* The daemon writes this. While it differs from `passed`, the program forwards nothing. */
    __aligned_u64 released;
};
