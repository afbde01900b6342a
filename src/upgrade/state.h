/*
 * The records of a handover, each written and read side by side. The readers note a malformed
 * record in the parcel, and any other trouble in `error`; a process that fails exits without
 * tidying up.
 */
#pragma once

#include "session/session.h"
#include "upgrade/freeze.h"

void bindings_save(struct handover *handover);
void bindings_load(struct handover *handover);

/* What a listener has learnt while serving. The loader takes those of one shard. */
void listener_save(struct wire_message *message, const struct listener *listener);
void listeners_load(struct handover *handover, struct lane_state *lane_state);

/* In the order of the roster's names. */
void endpoints_save(struct handover *handover);
void endpoints_load(struct handover *handover);

/* For a frozen session. */
void session_save(struct wire_message *message, struct session *session);

/* Takes those that belong on this shard. */
void sessions_load(struct handover *handover, struct lane_state *lane_state);
