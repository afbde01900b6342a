/*
 * The records of a handover, each written and read side by side. The readers note a malformed
 * record in the message, and any other trouble in `error`; a process that fails exits without
 * tidying up.
 */
#pragma once

#include "session/session.h"
#include "upgrade/freeze.h"

void format_save(struct wire_message *message);

/* Returns whether this version reads the format. */
bool format_load(struct handover *handover, char version[VERSION_BYTES]);

/* The daemon's own counters, and its predecessors. */
void daemon_save(struct handover *handover);

/* Returns the old process as a predecessor, or NULL if it is malformed or memory ran out. */
struct predecessor *daemon_load(struct handover *handover, const char *old_version);

void blocks_save(struct handover *handover);
void blocks_load(struct handover *handover);

void bindings_save(struct handover *handover);
void bindings_load(struct handover *handover);

/* What a listener has learnt while serving. The loader takes those of one lane. */
void listener_save(struct wire_message *message, const struct listener *listener);
void listeners_load(struct handover *handover, struct lane_state *lane_state);

/*
 * The endpoints that the new process has, since only those can take sessions that are still being
 * set up. Each of the two replaces or uses up the message.
 */
void endpoint_names_save(struct handover *handover);
void endpoint_names_load(struct handover *handover);

/* In the order of the endpoints' names. */
void endpoints_save(struct handover *handover);
void endpoints_load(struct handover *handover);

/* For a frozen session. */
void session_save(struct wire_message *message, struct session *session);

/* Takes those that belong on this lane. */
void sessions_load(struct handover *handover, struct lane_state *lane_state);

/* The datagrams that have no session yet. */
void held_save(struct wire_message *message, const struct listener *listener);
void partial_hellos_save(struct wire_message *message, struct lane_state *lane_state);
