/*
 * The local ports of UDP sessions: how many they may have, and which ones. A UDP socket takes a
 * whole port of its source address. For any thread, except that one thread alone finds pools.
 */
#pragma once

#include "base/ip.h"
#include "base/table.h"
#include "net/quota.h"

/* Why a reply may still be on its way to a port that is free again. */
enum port_release {
    PORT_ANSWERED, /* a server or a network can repeat one */
    PORT_UNANSWERED,
    PORT_RELEASE_COUNT
};

/* Starts zeroed. */
struct udp_ports {
    struct table pools;
    atomic_uint releases[PORT_RELEASE_COUNT];
    _Atomic uint64_t history[UINT16_MAX + 1]; /* of each port's last release */
};

/* The ports of one list of source addresses. Endpoints with the same list share them fairly. */
struct port_pool {
    struct table_entry entry;
    struct udp_ports *ports;
    struct quotas quotas;
    atomic_long found;             /* the capacity that was left to us when the kernel ran out */
    atomic_uint_fast64_t found_ms; /* 0 if it never has */
    size_t source_count;           /* that one upstream can use */
    union ip sources[];
};

void udp_ports_clear(struct udp_ports *ports);

/* How many ports of the range sessions leave to others. */
long udp_ports_spare(void);

/* The pool lasts as long as `ports`. Returns NULL when out of memory. */
struct port_pool *udp_ports_find_pool(struct udp_ports *ports, const struct ip_list *sources);

/* Brings the capacity of RESOURCE_UDP_PORTS in its quotas up to date. */
void port_pool_refresh(struct port_pool *pool, uint64_t now_ms);

/*
 * The kernel has found no free port, which took it milliseconds. Others hold more than we left
 * them, so for some seconds the capacity is below what we have.
 */
void port_pool_note_exhausted(struct port_pool *pool, uint64_t now_ms);

/*
 * Connects a socket from a random port, if possible not one that was released lately. Returns the
 * port, or a negative errno as outgoing_connect does. The socket is bound to `interface` already.
 */
int port_pool_connect(struct port_pool *pool, int fd, const char *interface,
                      const union ip *address, uint64_t now_ms);

/* Before the socket is closed or disconnected. */
void udp_ports_release(struct udp_ports *ports, uint16_t port, enum port_release release,
                       uint64_t now_ms);
