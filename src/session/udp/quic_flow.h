/*
 * A UDP flow that carries QUIC, and learns the ids of its connection. One client address may have
 * several, to different upstreams.
 */
#pragma once

#include "session/udp/session.h"

struct quic_flow {
    struct udp_session udp;
    struct quic_flow *older;            /* of the same address; only the newest is in the table */
    struct quic_connection *connection; /* counted */
    bool has_id;                        /* the server has named one, so their size is known */
    struct quic_id id;                  /* that the client's short headers last had */
};

/* All that another flow needs to go on with the connection. */
struct quic_progress {
    struct client_hello hello;
    bool has_id;
    struct quic_id id;
    unsigned known_count;
    struct quic_known_id known[QUIC_IDS_KEPT];
};

extern const struct session_kind quic_flow_kind;

/* Where the ids of a client of that endpoint count. It is the same after a reload. */
struct quic_scope quic_scope_of(const struct endpoint_core *core, const struct udp_key *key);

/* The newest flow of the address, or NULL. */
struct quic_flow *quic_flow_find(struct lane_state *lane_state, const struct udp_key *key);

/*
 * Both are for a route of the listener's present endpoint, and return NULL when the client is
 * refused. The first begins a connection. The second adds an address to one, and goes to
 * `upstream`, which has been entered.
 */
struct quic_flow *quic_flow_open(struct listener *listener, const struct udp_key *key, size_t route,
                                 const struct client_hello *hello);
struct quic_flow *quic_flow_follow(struct listener *listener, const struct udp_key *key,
                                   size_t route, struct quic_connection *connection,
                                   struct upstream *upstream);

/* The client or the server has used this id. */
void quic_flow_learn(struct quic_flow *flow, const struct quic_id *id, bool is_servers);

void quic_flow_get_progress(const struct quic_flow *flow, struct quic_progress *progress);
void quic_flow_set_progress(struct quic_flow *flow, const struct quic_progress *progress);

/* It stays frozen. Returns NULL on failure. */
struct udp_session *quic_flow_adopt(const struct udp_adoption *adoption,
                                    const struct quic_progress *progress,
                                    const struct quic_target *target);
