/* Carries parcels, with their descriptors, over a unix stream socket that blocks. */
#pragma once

#include "upgrade/wire.h"

/* From now on, a call fails with -ETIMEDOUT once the other side has done nothing for so long. */
void courier_set_patience(int fd, unsigned seconds);

/* Returns 0 or a negative errno. An empty parcel arrives whole or not at all. */
int courier_send(int fd, unsigned type, const struct parcel *parcel);

/*
 * Fills an empty parcel, and returns its type. Or a negative errno: -EPIPE at the end of the
 * stream, -EBADMSG for what is no parcel, -EMFILE when the descriptors do not fit. An empty parcel
 * needs no memory, so one that was sent cannot be lost for lack of it.
 */
int courier_receive(int fd, struct parcel *parcel);
