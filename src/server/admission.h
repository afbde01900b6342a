/* Who gets a session. Refusals are counted on the lane of `here`, where these run, and logged. */
#pragma once

#include "server/endpoint.h"
#include "server/lane_state.h"

#define NO_UPSTREAM_CAUSE "every upstream is disabled or unresolved, or else down or full"

/* What a session holds of its endpoint, from before it begins until it has ended. */
struct admission {
    struct endpoint_core *core;
    struct source_usage *source; /* NULL unless the endpoint has caps by source */
};

struct listener;

/* Accepted and admitted, and not yet a session. */
struct connection {
    struct admission admission;
    struct endpoint *endpoint; /* counted */
    struct listener *listener; /* that accepted it, and outlives its way to another lane */
    int fd;
    uint16_t listen_port;
    uint16_t port_offset;
    union ip client;
};

/*
 * For a peer at the endpoint: reserves a place there and on `lane_state`, descriptors and a port,
 * and fills in `admission`. `client` is NULL while a PROXY header has yet to name it.
 */
bool admission_enter(struct lane_state *here, struct lane_state *lane_state,
                     const struct endpoint *endpoint, struct admission *admission,
                     enum protocol protocol, const union ip *peer, const union ip *client);

/* The first half of that: the rules and the caps by source. admission_release_source undoes it. */
bool admission_allows(struct lane_state *here, const struct endpoint *endpoint,
                      struct admission *admission, enum protocol protocol, const union ip *peer,
                      const union ip *client);
void admission_release_source(struct lane_state *here, const struct admission *admission);

/* The rules alone, for work that comes before a session. It takes nothing. */
bool admission_follows_rules(struct lane_state *here, const struct endpoint *endpoint,
                             enum protocol protocol, const union ip *peer, const union ip *client);

/* Applies the rules and caps that go by the client's address, once that is known. */
bool admission_screen(struct lane_state *here, const struct endpoint_config *config,
                      struct admission *admission, enum protocol protocol, const union ip *client);

/* On the lane of `lane_state`: gives back all that was reserved. */
void admission_leave(struct lane_state *lane_state, const struct admission *admission,
                     enum protocol protocol);

/* Returns false. */
bool admission_refuse(struct lane_state *here, const struct endpoint_core *core,
                      enum protocol protocol, enum refusal refusal, const union ip *client);

/* As admission_enter, for a session of `admission->core` that another process admitted. 0 or
 * -ENOMEM. */
int admission_restore(struct lane_state *lane_state, struct admission *admission,
                      enum protocol protocol, const union ip *client);
