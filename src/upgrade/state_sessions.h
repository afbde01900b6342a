/* What the records of sessions have in common, for state_tcp.c and state_udp.c. */
#pragma once

#include "server/admission.h"
#include "session/tcp/relay.h"
#include "session/udp/session.h"
#include "upgrade/state.h"

/* What is known of a session before there is one. `route` points into the message. */
struct saved_session {
    struct endpoint *endpoint;
    bool awaits_header; /* the caller sets this: the client is not known yet */
    struct admission admission;
    struct upstream *chosen;
    const char *route; /* its name, or empty */
    struct session fields;
};

void session_save_common(struct wire_message *message, const struct session *session);

/* Reserves what it needs. One that `follows_endpoint` echoes if that now does. False on failure. */
bool session_load_common(struct handover *handover, struct lane_state *lane_state,
                         struct wire_reader *record, enum protocol protocol, bool follows_endpoint,
                         struct saved_session *saved);

/* Gives a session that has just begun the rest of what was saved. */
void session_restore_common(struct session *session, const struct saved_session *saved);

/* The body of each kind of record. The loaders return 0 or a negative errno. */

void setup_save(struct wire_message *message, const struct relay *relay);
int setup_load(struct handover *handover, struct lane_state *lane_state,
               struct wire_reader *record);

void relay_save(struct wire_message *message, const struct relay *relay);
int relay_load(struct handover *handover, struct lane_state *lane_state,
               struct wire_reader *record);

/* It saves QUIC flows too. */
void udp_session_save(struct wire_message *message, const struct udp_session *udp);
int udp_session_load(struct handover *handover, struct listener *listener,
                     struct wire_reader *record);
int quic_flow_load(struct handover *handover, struct listener *listener,
                   struct wire_reader *record);

int held_load(struct handover *handover, struct listener *listener, struct wire_reader *record);
