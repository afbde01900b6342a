#include "session/server.h"

#include "session/binding.h"
#include "session/listener.h"

#include <errno.h>

enum {
    CUTS_PER_TURN = 256
};

unsigned server_session_count(const struct server *server)
{
    unsigned count = 0;

    for (unsigned i = 0; i < server->shard_count; i++)
        count += server->shards[i]->load;
    return count;
}

static bool apply_on_shard(struct tour *tour, struct shard *shard)
{
    LIST_EACH (link, &tour->server->listeners) {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        if (listener->shard == shard)
            listener_apply(listener);
    }
    if (tour->server->drain_applied && !shard->draining) {
        shard->draining = true;
        LIST_EACH (link, &shard->sessions) {
            struct session *session = CONTAINER_OF(link, struct session, link);
            if (session->kind->drain)
                session->kind->drain(session);
        }
    }
    return true;
}

static bool cut_on_shard(struct tour *tour, struct shard *shard)
{
    (void)tour;
    for (int i = 0; i < CUTS_PER_TURN && !list_is_empty(&shard->sessions); i++)
        session_close(CONTAINER_OF(shard->sessions.next, struct session, link), CLOSE_STOPPED);
    return shard->load == 0; /* which waits for those on their way here, too */
}

static bool close_on_shard(struct tour *tour, struct shard *shard)
{
    (void)tour;
    channel_close(shard->arrivals);
    pipe_pool_clear(&shard->pipes);
    return true;
}

static void closed(struct tour *tour)
{
    lane_post(tour->server->shards[0]->lane, tour->server->stopped);
}

/* Takes the next step, whatever it is that has changed. */
static void review(struct server *server)
{
    if (server->apply.under_way || server->cut.under_way || server->closing)
        return;
    LIST_EACH (link, &server->listeners) {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        if (listener->retired)
            listener_close(listener);
    }
    if (!server->stopped)
        return;

    if (!server->drain_applied) {
        server->drain_applied = true;
        LIST_EACH (link, &server->listeners)
            listener_want(CONTAINER_OF(link, struct listener, link), NULL, 0);
        tour_start(&server->apply, server);
    } else if (list_is_empty(&server->listeners) && server_session_count(server) == 0) {
        server->closing = true;
        tour_start(&server->close, server);
    } else if (server->cut_wanted) {
        server->cut_wanted = false;
        tour_start(&server->cut, server);
    }
}

static void review_after_tour(struct tour *tour)
{
    review(tour->server);
}

static void review_on_request(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, review);

    server->review_posted = false;
    review(server);
}

void server_request_review(struct server *server)
{
    if (!atomic_exchange(&server->review_posted, true))
        lane_post(server->shards[0]->lane, &server->review);
}

int server_create(struct lane *const *lanes, unsigned lane_count, struct server **server)
{
    struct server *created = calloc(1, sizeof *created + lane_count * sizeof(struct shard *));
    if (!created)
        return -ENOMEM;

    created->first_session_shard = lane_count > 1;
    created->review.run = review_on_request;
    created->apply = (struct tour){.visit = apply_on_shard, .finish = review_after_tour};
    created->cut = (struct tour){.visit = cut_on_shard, .finish = review_after_tour};
    created->close = (struct tour){.visit = close_on_shard, .finish = closed};
    list_init(&created->listeners);
    budget_init(&created->budget);
    for (unsigned i = 0; i < lane_count; i++) {
        created->shards[created->shard_count++] = shard_create(created, lanes[i]);
        if (!created->shards[i]) {
            server_destroy(created);
            return -ENOMEM;
        }
    }
    *server = created;
    return 0;
}

void server_destroy(struct server *server)
{
    if (!server)
        return;
    for (unsigned i = 0; i < server->shard_count; i++)
        shard_destroy(server->shards[i]);
    free(server);
}

int server_start(struct server *server, const struct config *config, struct problem *problem)
{
    int error = binding_open(server, config, problem);

    if (error)
        return error;
    server->log_sessions = config->log_sessions;
    tour_start(&server->apply, server);
    return 0;
}

void server_drain(struct server *server, struct task *stopped)
{
    server->stopped = stopped;
    server->drain_started_ms = lane_now_ms(server->shards[0]->lane);
    review(server);
}

void server_cut(struct server *server)
{
    server->cut_wanted = true;
    review(server);
}
