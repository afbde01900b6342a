/* Who gets a session. Refusals are counted on the lane of `here`, where these run, and logged. */
#pragma once

#include "server/endpoint.h"
#include "server/internal.h"

/* What a session holds of its endpoint, from before it begins until it has ended. */
struct ticket {
    struct endpoint *endpoint;
    struct source *source; /* NULL unless the endpoint has caps by source */
};

/*
 * For a peer at `ticket->endpoint`: reserves a place there and on `shard`, the descriptors, and a
 * reference to the endpoint. `client` is NULL while a PROXY header has yet to name it.
 */
bool admission_enter(struct shard *here, struct shard *shard, struct ticket *ticket,
                     enum protocol protocol, const union ip *peer, const union ip *client);

/* Applies the rules and caps that go by the client's address, once that is known. */
bool admission_screen(struct shard *here, struct ticket *ticket, enum protocol protocol,
                      const union ip *client);

/* On the lane of `shard`: gives back all that was reserved. */
void admission_leave(struct shard *shard, const struct ticket *ticket, enum protocol protocol);

/* Returns false. */
bool admission_refuse(struct shard *here, const struct endpoint *endpoint, enum protocol protocol,
                      enum refusal refusal, const union ip *client);

/* As admission_enter, for a session that another process admitted. 0 or a negative errno. */
int admission_restore(struct shard *shard, struct ticket *ticket, enum protocol protocol,
                      const union ip *client);
