/* What each IPv4 address and IPv6 /64 has used of an endpoint's caps. Counted; for any thread. */
#pragma once

#include "config/config.h"
#include "server/limits/bucket.h"
#include "server/stats/stats.h"

struct source_usage;
struct source_limits;

/* Returns NULL when out of memory or of randomness. */
struct source_limits *source_limits_create(void);
struct source_limits *source_limits_hold(struct source_limits *source_limits);

/* Takes NULL. */
void source_limits_release(struct source_limits *source_limits);

/* Counts a session, and returns its source. Or returns NULL, with the reason in `refusal`. */
struct source_usage *source_limits_enter(struct source_limits *source_limits,
                                         const struct endpoint_config *config,
                                         const union ip *client, uint64_t now_ms,
                                         enum refusal *refusal);

void source_limits_leave(struct source_limits *source_limits, struct source_usage *source,
                         uint64_t now_ms);

/* How many of these datagrams the rate allows now. It takes no lock. */
size_t source_limits_take_datagrams(struct source_usage *source, uint32_t rate, size_t count,
                                    uint64_t now_ms);

/* Its two buckets for `bandwidth_per_source`, by the side that sends. */
struct bucket *source_limits_buckets(struct source_usage *source);
