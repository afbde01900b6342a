/* The records of a handover that are the daemon's own, each written and read side by side. */
#pragma once

#include "upgrade/wire.h"

struct daemon;

void format_save(struct wire_message *message);

/* Returns whether this version reads the format. */
bool format_load(struct wire_message *message, char version[VERSION_BYTES]);

void daemon_save(struct daemon *daemon, struct wire_message *message);

/* Returns the old process as a predecessor, or NULL if it is malformed or memory ran out. */
struct predecessor *daemon_load(struct daemon *daemon, struct wire_message *message,
                                const char *old_version);
