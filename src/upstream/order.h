/* The order in which a session tries the addresses of one upstream. */
#pragma once

#include "upstream/upstream.h"

/*
 * Writes up to `max` addresses in the order in which to try them, and returns how many.
 * That is 0 if the last usable one has gone since the upstream was chosen.
 */
unsigned upstream_order(struct upstream *upstream, const struct balance_request *request,
                        union ip *addresses, unsigned max);

/* The same on every machine, for a client's address and this upstream. */
uint64_t upstream_hash(const struct upstream *upstream, const union ip *client);
