/*
 * The way that a socket's datagrams take. The program cannot look that up for itself, because
 * bpf_fib_lookup works only where IP forwarding is on.
 */
#pragma once

#include "base/ip.h"
#include "offload/maps.h"
#include "offload/state.h"

/* One side of a session. Both addresses are of one family, and neither is mapped. */
struct offload_side {
    int fd;
    union ip local;
    union ip peer;
};

/* Returns OFFLOAD_ACTIVE with `hop` filled in, or why the program cannot send that way. */
enum offload_state route_find_hop(int netlink, const struct offload_side *side,
                                  struct offload_hop *hop);

/* The address alone, as the maps hold it. */
void route_copy_address(__u32 words[4], const union ip *ip);
