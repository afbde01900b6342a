/* The part of a server that lives on one lane. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "net/pipe_pool.h"
#include "net/udp_rx.h"
#include "net/udp_tx.h"
#include "runtime/channel.h"

struct server;

enum {
    SHARD_BUFFER_BYTES = 64 << 10
};

/* Only its lane uses a shard, apart from the first five fields. */
struct shard {
    struct server *server;
    struct lane *lane;
    unsigned index;
    struct channel *arrivals; /* connections accepted on another lane */
    atomic_uint load;         /* sessions, those on their way here included */

    struct list sessions; /* oldest first */
    struct list walks;
    bool draining;
    bool has_frozen;     /* sessions that the next `apply` tour resumes or lets go */
    unsigned next_shard; /* where the search for the least loaded begins */
    struct pipe_pool pipes;
    uint64_t small_message_ms; /* when it last relayed one */

    /* For UDP; the boxes are made along with the first UDP listener. */
    struct table udp_sessions;
    struct inbox *inbox;
    struct outbox *outbox;
    struct task flush;
    bool flush_deferred;

    char buffer[SHARD_BUFFER_BYTES]; /* a copying flow's bytes, between its read and its write */
};

/* Returns NULL when out of memory or of randomness. */
struct shard *shard_create(struct server *server, struct lane *lane, unsigned index);
void shard_destroy(struct shard *shard);

/* Makes the boxes if they are missing; on lane 0, outside the `apply` tour. 0 or -ENOMEM. */
int shard_enable_udp(struct shard *shard);

/* As inbox_receive. What all sockets of a turn receive is sent together at its end. */
int shard_receive(struct shard *shard, int fd, struct inbox_habit *habit,
                  const struct arrival **arrivals);

/* The session shard with the fewest sessions. */
struct shard *shard_least_loaded(struct shard *asking);
