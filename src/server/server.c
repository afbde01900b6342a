#include "server/server.h"

#include "server/binding.h"
#include "server/rebind.h"
#include "upstream/monitor.h"

#include <errno.h>
#include <stdio.h>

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

struct roster *server_roster(struct server *server)
{
    pthread_mutex_lock(&server->roster_lock);
    struct roster *roster = roster_hold(server->roster);
    pthread_mutex_unlock(&server->roster_lock);
    return roster;
}

void server_set_roster(struct server *server, struct roster *roster)
{
    struct roster *previous = server->roster;

    pthread_mutex_lock(&server->roster_lock);
    server->roster = roster;
    pthread_mutex_unlock(&server->roster_lock);
    roster_release(previous);
}

static void settle_frozen(struct shard *shard)
{
    LIST_EACH (link, &shard->sessions) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        if (session->frozen && shard->server->handed_over)
            session_close(session, CLOSE_STOPPED);
        else if (session->frozen)
            session->kind->thaw(session);
    }
    shard->has_frozen = false;
}

static bool apply_on_shard(struct tour *tour, struct shard *shard)
{
    LIST_EACH (link, &tour->server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        for (unsigned i = 0; i < binding->listener_count; i++)
            if (binding->listeners[i].shard == shard)
                listener_apply(&binding->listeners[i]);
    }
    if (shard->has_frozen)
        settle_frozen(shard);
    if (tour->server->stage != SERVER_SERVING && !shard->draining) {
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
    lane_post(server_lane(tour->server), tour->server->stopped);
}

/* An inherited socket could not be had again, so it stays for a later reload to use. */
static void close_retired(struct server *server)
{
    LIST_EACH (link, &server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (binding_is_retired(binding) && (!binding->inherited_as || server->stopped))
            binding_close(binding);
    }
}

static void withdraw(struct server *server, enum server_stage stage)
{
    server->stage = stage;
    LIST_EACH (link, &server->bindings) {
        struct destination *wanted = &CONTAINER_OF(link, struct binding, link)->wanted;
        if (wanted->endpoint || server->handed_over || stage == SERVER_DRAINED)
            destination_set(wanted, (struct destination){0});
    }
    tour_start(&server->apply, server);
}

/* Takes the next step, whatever it is that has changed. */
static void review(struct server *server)
{
    if (server->held || server->apply.under_way || server->cut.under_way ||
        server->stage == SERVER_CLOSING)
        return;
    close_retired(server);
    if (server->applied)
        lane_post(server_lane(server), server->applied);
    server->applied = NULL;
    if (!server->stopped)
        return;

    if (server->stage == SERVER_SERVING) {
        withdraw(server, SERVER_DRAINING);
    } else if (server->stage == SERVER_DRAINED) {
        server->stage = SERVER_CLOSING;
        tour_start(&server->close, server);
    } else if (server_session_count(server) == 0) {
        withdraw(server, SERVER_DRAINED);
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
        lane_post(server_lane(server), &server->review);
}

static void on_prepared(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, prepared);

    if (server->instead_of_serving) {
        lane_post(server_lane(server), server->instead_of_serving);
        return;
    }
    server->held = false;
    tour_start(&server->apply, server);
}

int server_create(const struct server_setup *setup, struct server **server)
{
    unsigned lane_count = setup->lane_count;
    struct server *created = calloc(1, sizeof *created + lane_count * sizeof(struct shard *));
    if (!created)
        return -ENOMEM;

    created->first_session_shard = lane_count > 1;
    created->review.run = review_on_request;
    created->prepared.run = on_prepared;
    created->apply = (struct tour){.visit = apply_on_shard, .finish = review_after_tour};
    created->cut = (struct tour){.visit = cut_on_shard, .finish = review_after_tour};
    created->close = (struct tour){.visit = close_on_shard, .finish = closed};
    created->tls_quota.executor = setup->executor;
    created->control = setup->control;
    created->metrics = setup->metrics;
    pthread_mutex_init(&created->roster_lock, NULL);
    list_init(&created->bindings);
    budget_init(&created->budget);
    for (unsigned i = 0; i < lane_count; i++) {
        created->shards[created->shard_count++] = shard_create(created, setup->lanes[i], i);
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
    roster_release(server->roster);
    pthread_mutex_destroy(&server->roster_lock);
    free(server);
}

int server_inherit(struct server *server, int fd, const char *name)
{
    struct binding *binding;
    int error =
        binding_inherit(server, &(struct bequest){.fds = &fd, .count = 1, .name = name}, &binding);

    if (!error)
        binding->listeners[0].backlog_untuned = true;
    return error;
}

/* Returns NULL with the cause in `problem`. */
static struct monitor *create_monitor(struct server *server, const struct config *config,
                                      const struct roster *roster, struct problem *problem)
{
    struct monitor *monitor =
        monitor_create(server_lane(server), &server->budget, &server->tls_quota);
    const char *why = monitor ? NULL : "out of memory";

    for (size_t i = 0; i < roster->configured && !why; i++)
        why = monitor_add(monitor, config, roster->endpoints[i]->config,
                          roster->endpoints[i]->balancer);
    if (!why)
        return monitor;
    snprintf(problem->text, sizeof problem->text, "cannot look up or check upstreams: %s", why);
    monitor_destroy(monitor);
    return NULL;
}

int server_apply(struct server *server, const struct config *config, struct task *applied,
                 struct problem *problem)
{
    struct roster *roster = roster_create(config, server->roster, server->shard_count);
    if (!roster) {
        *problem = (struct problem){"out of memory"};
        return -ENOMEM;
    }
    struct monitor *monitor = create_monitor(server, config, roster, problem);
    int error = monitor ? plan_bindings(server, config, roster, problem) : -ENOMEM;
    if (error) {
        monitor_destroy(monitor);
        roster_release(roster);
        return error;
    }
    monitor_destroy(server->monitor);
    server->monitor = monitor;
    server_set_roster(server, roster);

    server->log_sessions = config->log_sessions;
    server->applied = applied;
    server->held = true;
    monitor_start(monitor, &server->prepared);
    return 0;
}

void server_drain(struct server *server, struct task *stopped)
{
    monitor_destroy(server->monitor);
    server->monitor = NULL;
    if (server->held)
        on_prepared(&server->prepared);
    server->stopped = stopped;
    server->drain_started_ms = lane_now_ms(server_lane(server));
    review(server);
}

void server_cut(struct server *server)
{
    server->cut_wanted = true;
    review(server);
}
