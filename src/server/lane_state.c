#include "server/lane_state.h"

#include "session/tcp/setup.h"

#include <errno.h>
#include <stdlib.h>

enum {
    ARRIVALS_MOST = 4096
};

static void receive_connection(void *shard, void *connection)
{
    setup_start(shard, connection);
}

struct shard *shard_create(struct server *server, struct lane *lane, unsigned index)
{
    struct shard *shard = calloc(1, sizeof *shard);

    if (!shard)
        return NULL;
    shard->server = server;
    shard->lane = lane;
    shard->index = index;
    shard->pipes = (struct pipe_pool){.lane = lane, .budget = &server->budget};
    list_init(&shard->sessions);
    list_init(&shard->walks);
    if (table_init(&shard->udp_sessions) < 0 ||
        channel_create(lane, sizeof(struct connection), ARRIVALS_MOST, receive_connection, shard,
                       &shard->arrivals) < 0) {
        shard_destroy(shard);
        return NULL;
    }
    return shard;
}

void shard_destroy(struct shard *shard)
{
    if (!shard)
        return;
    channel_destroy(shard->arrivals);
    inbox_destroy(shard->inbox);
    outbox_destroy(shard->outbox);
    free(shard);
}

int shard_enable_udp(struct shard *shard)
{
    if (!shard->inbox)
        shard->inbox = inbox_create();
    if (!shard->outbox)
        shard->outbox = outbox_create();
    return shard->inbox && shard->outbox ? 0 : -ENOMEM;
}

static void flush(struct shard *shard)
{
    outbox_flush(shard->outbox);
    inbox_clear(shard->inbox);
}

static void flush_at_end_of_turn(struct task *task)
{
    struct shard *shard = CONTAINER_OF(task, struct shard, flush);

    shard->flush_deferred = false;
    flush(shard);
}

int shard_receive(struct shard *shard, int fd, struct inbox_habit *habit,
                  const struct arrival **arrivals)
{
    if (inbox_is_full(shard->inbox))
        flush(shard);
    if (!shard->flush_deferred) {
        shard->small_message_ms = lane_now_ms(shard->lane);
        shard->flush_deferred = true;
        shard->flush.run = flush_at_end_of_turn;
        lane_defer(shard->lane, &shard->flush);
    }
    return inbox_receive(shard->inbox, fd, habit, arrivals);
}

struct shard *shard_least_loaded(struct shard *asking)
{
    struct server *server = asking->server;
    struct shard **shards = server->shards + server->first_session_shard;
    unsigned count = server_session_lanes(server);
    unsigned start = asking->next_shard++ % count;
    struct shard *best = shards[start];

    for (unsigned i = 1; i < count; i++) {
        struct shard *shard = shards[(start + i) % count];
        if (shard->load < best->load)
            best = shard;
    }
    return best;
}
