/* The server, and the part of it that lives on one lane. For this folder and for reports. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "config/config.h"
#include "net/inbox.h"
#include "net/outbox.h"
#include "net/pipe_pool.h"
#include "net/tls.h"
#include "runtime/channel.h"
#include "session/server.h"
#include "session/tour.h"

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
    struct table flows;
    struct inbox *inbox;
    struct outbox *outbox;
    struct task flush;
    bool flush_deferred;

    char buffer[SHARD_BUFFER_BYTES]; /* a copying flow's bytes, between its read and its write */
};

enum server_stage {
    SERVER_SERVING,
    SERVER_DRAINING, /* the endpoints take no more clients */
    SERVER_DRAINED,  /* nor do the services */
    SERVER_CLOSING,
};

struct server {
    /* For any lane. */
    unsigned shard_count;
    unsigned first_session_shard; /* 1, unless lane 0 is the only one */
    struct budget budget;
    struct tls_quota tls_quota;
    atomic_uint_fast64_t last_session_id;
    atomic_bool log_sessions;
    atomic_uint udp_ports[UINT16_MAX + 1]; /* how many of our sockets listen on each */
    pthread_mutex_t roster_lock;
    struct roster *roster;
    atomic_bool review_posted;
    struct task review;

    /* For lane 0. Other lanes may read the bindings and the stage when a tour visits them. */
    struct service *control;
    struct service *metrics;
    struct list bindings;
    unsigned listener_count;
    unsigned next_udp_shard;
    struct monitor *monitor;
    bool held; /* the bindings stay as they are: names are awaited, or a handover is under way */
    struct task *instead_of_serving; /* runs once prepared, in a process that is taking over */
    bool handed_over;
    struct task prepared;
    struct tour apply;
    struct task *applied;

    enum server_stage stage;
    struct task *stopped;
    uint64_t drain_started_ms;
    bool cut_wanted;
    struct tour cut;
    struct tour close;

    struct shard *shards[];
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

/* From any lane: lane 0 should look whether listeners can be closed, or a stop can end. */
void server_request_review(struct server *server);

/* On lane 0. Takes over the reference. */
void server_set_roster(struct server *server, struct roster *roster);
