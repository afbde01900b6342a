/* What sessions and exchanges have in common, for the files of this folder. */
#pragma once

#include "session/udp/session.h"

/*
 * Admits the client at the listener's endpoint, and chooses an upstream unless that echoes or the
 * caller has `entered` one, which is taken over. The session starts an allocation of `size` bytes.
 * Returns NULL when the client is refused.
 */
struct udp_session *udp_session_create(const struct session_kind *kind, size_t size,
                                       struct listener *listener, const struct udp_key *key,
                                       size_t route, struct upstream *entered, struct tried *tried);

/* The same for a session of another process, which is frozen. */
struct udp_session *udp_session_restore(const struct session_kind *kind, size_t size,
                                        const struct udp_adoption *adoption);

/* With `reusable`, its socket goes to the lane's pool. */
void udp_session_destroy(struct udp_session *udp, enum close_reason reason,
                         const struct socket_kind *reusable);

/* For struct session_kind. */
const char *udp_session_state(const struct session *session);
void udp_session_collect(struct session *session);
void udp_session_drain(struct session *session);
bool udp_session_freeze(struct session *session);
void udp_session_thaw(struct udp_session *udp, watch_ready *ready);

/* Cuts the run down to what the client's rate allows. Returns false if that is nothing. */
bool udp_keep_to_rate(const struct admission *admission, struct counters *counters, uint64_t now_ms,
                      struct datagram_run *run);

/* The same for the bandwidth caps, where no session lasts long enough to wait for a turn. */
bool udp_keep_to_bandwidth(struct lane_state *lane_state, const struct endpoint_core *core,
                           const union ip *client, enum side side, struct datagram_run *run);

/* Queues a run that is counted already. */
void udp_session_send(struct udp_session *udp, enum side side, struct datagram_run run);

/* Counts datagrams of the session as lost, and logs why. */
void udp_session_drop(const struct session *session, enum drop_reason reason, size_t count,
                      int error);
