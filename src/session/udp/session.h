/* A UDP session: one client at one local address, on the lane of the socket that it came to. */
#pragma once

#include "net/proxy_protocol.h"
#include "server/listener.h"
#include "session/session.h"

/* Compared and hashed as bytes, so what an address does not use is zero. */
struct udp_key {
    union ip peer;
    union ip local;
    struct proxy_header named; /* a part of the key only if it names a client */
};

struct udp_session {
    struct session session;
    struct table_entry entry;
    struct udp_key key;
    struct listener *listener;
    struct udp_path to_client;
    struct udp_path to_upstream;
    struct watch upstream; /* its descriptor is -1 for echo */
    struct udp_rx_hint rx_hint;
    bool send_failed; /* for want of a route, since the last review */
    uint32_t overflows;
    uint64_t unanswered_since_ms; /* 0 after a reply */
    uint32_t reviewed_ms;         /* after `unanswered_since_ms` */
    unsigned epoch; /* of the upstream, when our address of it was last seen to be up */
    char header[];  /* for send_proxy */
};

struct udp_session *udp_session_find(struct lane_state *lane_state, const struct udp_key *key);

/* For the listener's present endpoint. Returns NULL when the client is refused. */
struct udp_session *udp_session_open(struct listener *listener, const struct udp_key *key);

/* For one from another process, which stays frozen. `fd` is -1 for echo. NULL on failure. */
struct udp_session *udp_session_adopt(struct listener *listener, const struct udp_key *key,
                                      const struct admission *admission, uint64_t id, int fd,
                                      bool sends_header);

/* Whether the address that it sends to is still thought to work. */
bool udp_session_upstream_is_up(struct udp_session *udp);

/* Queues what came from `side` for the other one. The bytes must last until the end of the turn. */
void udp_session_pass(struct udp_session *udp, enum side side, const struct datagram_run *run);

/* Logs, within the rate limit, that the kernel had no room for datagrams to or from the address. */
void udp_log_overflow(int fd, const union ip *address);
