/* The records of a handover that are the daemon's own, each written and read side by side. */
#pragma once

#include "upgrade/wire.h"

struct daemon;

void format_save(struct parcel *parcel);

/* Returns whether this version reads the format. */
bool format_load(struct parcel *parcel, char version[VERSION_BYTES]);

void daemon_save(struct daemon *daemon, struct parcel *parcel);

/* Returns the old process as a predecessor, or NULL if it is malformed or memory ran out. */
struct predecessor *daemon_load(struct daemon *daemon, struct parcel *parcel,
                                const char *old_version);
