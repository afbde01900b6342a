/* What each IPv4 address and IPv6 /64 has used of an endpoint's caps. Counted; for any thread. */
#pragma once

#include "config/config.h"
#include "server/stats.h"

struct source;
struct sources;

/* Returns NULL when out of memory or of randomness. */
struct sources *sources_create(void);
struct sources *sources_hold(struct sources *sources);

/* Takes NULL. */
void sources_release(struct sources *sources);

/* Counts a session, and returns its source. Or returns NULL, with the reason in `refusal`. */
struct source *sources_enter(struct sources *sources, const struct endpoint_config *config,
                             const union ip *client, uint64_t now_ms, enum refusal *refusal);

void sources_leave(struct sources *sources, struct source *source, uint64_t now_ms);

/* How many of these datagrams the rate allows now. It takes no lock. */
size_t source_take_datagrams(struct source *source, uint32_t rate, size_t count, uint64_t now_ms);
