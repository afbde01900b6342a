/* A UDP session, on the lane of the socket that its client came to. It is a flow or an exchange. */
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

/* How much of it counts. */
size_t udp_key_size(const struct udp_key *key);
/* The client, as a PROXY header to an upstream names it. */
struct proxy_header udp_key_header(const struct udp_key *key);
const union ip *udp_key_client(const struct udp_key *key);

struct udp_session {
    struct session session;
    struct table_entry entry; /* unused in an exchange, which no later datagram has to find */
    struct udp_key key;
    struct listener *listener;
    struct udp_path to_client;
    struct udp_path to_upstream;
    struct watch upstream;       /* its descriptor is -1 for echo */
    struct list queued;          /* for eviction */
    enum udp_rank rank;          /* RANK_COUNT while it is in no such queue */
    struct udp_offload *offload; /* NULL unless the kernel carries it, or might */
    struct udp_rx_hint rx_hint;
    bool send_failed; /* for want of a route, since the last review */
    bool sends_header;
    uint32_t overflows;
    uint64_t unanswered_since_ms; /* 0 after a reply */
    uint32_t reviewed_ms;         /* after that */
    uint16_t port;                /* of the upstream socket */
    bool has_asked_twice;         /* before any reply */
    unsigned epoch; /* of the upstream, when our address of it was last seen to be up */
};

/* A UDP session as another process hands it over. */
struct udp_adoption {
    struct listener *listener;
    struct udp_key key;
    struct admission admission;
    uint64_t id;
    int fd; /* -1 for echo */
    bool sends_header;
    enum udp_rank rank;
};

/* Queues what came from `side` for the other one. The bytes must last until the end of the turn. */
void udp_session_pass(struct udp_session *udp, enum side side, const struct datagram_run *run);
