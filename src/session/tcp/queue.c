#include "session/tcp/queue.h"

#include "server/queued_client.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* No event says that an unchecked upstream is due for a try, and a reload may end checks. */
    UNCHECKED_POLL_MS = 1000
};

/* It outlives its session if that ends while another lane is handing it an upstream. */
struct queue_place {
    struct queued_client client;
    struct setup *setup; /* NULL once that has gone */
    struct timer poll;
    union ip address;
};

static struct client_queue *queue_of(const struct setup *setup)
{
    return registry_queue(setup->endpoint->upstreams);
}

static void free_place(struct queue_place *place)
{
    upstream_leave(place->client.waiter.chosen);
    endpoint_release(place->client.endpoint);
    route_stats_release(place->client.route);
    free(place);
}

static void end_wait(struct setup *setup)
{
    struct session *session = session_of(setup);

    timer_cancel(session_lane(session), &setup->place->poll);
    setup->place->setup = NULL;
    setup->place = NULL;
    if (session->frozen)
        return;
    counter_add(&session->counters->queue_waits, 1);
    counter_add(&session->counters->queue_wait_ms,
                lane_now_ms(session_lane(session)) - setup->origin.queued_ms);
}

static void leave(struct branch *branch)
{
    struct setup *setup = CONTAINER_OF(branch, struct setup, queued);
    struct queue_place *place = setup->place;

    end_wait(setup);
    if (client_queue_leave(queue_of(setup), &place->client.waiter))
        free_place(place);
}

/* A reload may have given it another endpoint meanwhile. */
static void on_done(struct task *task)
{
    struct queue_place *place = CONTAINER_OF(task, struct queue_place, client.waiter.done);
    struct waiter *waiter = &place->client.waiter;
    struct setup *setup = place->setup;

    if (!setup)
        return free_place(place);
    end_wait(setup);
    if (place->client.endpoint != setup->endpoint)
        setup->route = endpoint_find_route(place->client.endpoint, place->client.route);
    route_stats_release(place->client.route);
    endpoint_release(setup->endpoint);
    setup->endpoint = place->client.endpoint;
    setup->group = waiter->group;
    setup->tried = waiter->tried;
    session_of(setup)->chosen = waiter->chosen;
    free(place);
    branch_finish(&setup->queued);
}

static void poll_queue(struct timer *timer)
{
    struct setup *setup = CONTAINER_OF(timer, struct queue_place, poll)->setup;

    /* A predecessor is draining already, so its lanes do not hear of a stop. */
    if (session_of(setup)->lane_state->shared->is_stopping)
        return session_close(session_of(setup), CLOSE_STOPPED);
    timer_start(session_lane(session_of(setup)), timer, UNCHECKED_POLL_MS, poll_queue);
    client_queue_serve(queue_of(setup));
}

static struct queue_place *create_place(struct setup *setup)
{
    const struct session *session = session_of(setup);

    struct queue_place *place = malloc(sizeof *place);

    if (!place)
        return NULL;
    *place = (struct queue_place){
        .client = {.waiter = {.ticket = session->id,
                              .since_ms = setup->origin.queued_ms,
                              .group = setup->group,
                              .request = {.client = &place->address,
                                          .port_offset = setup->origin.port_offset},
                              .tried = setup->tried,
                              .lane = session_lane(session),
                              .done.run = on_done},
                   .endpoint = endpoint_hold(setup->endpoint),
                   .route = route_stats_hold(session->route)},
        .setup = setup,
        .address = session->client,
    };

    return place;
}

enum close_reason queue_join(struct setup *setup)
{
    struct session *session = session_of(setup);
    const struct route_settings *config = settings_of(setup);
    struct lane *lane = session_lane(session);
    uint64_t now_ms = lane_now_ms(lane);
    bool is_new = setup->origin.queued_ms == 0;

    if (is_new)
        setup->origin.queued_ms = now_ms;
    if (session->lane_state->shared->is_stopping)
        return CLOSE_STOPPED;

    struct queue_place *place = create_place(setup);
    if (!place)
        return CLOSE_NO_RESOURCES;
    upstream_leave(session->chosen);
    session->chosen = NULL;
    session->upstream = (union ip){0};
    if (!queued_client_join(&place->client, session->lane_state->server,
                            is_new ? config->queue_size : UINT_MAX)) {
        free_place(place);
        admission_refuse(session->lane_state, session_endpoint(session), PROTOCOL_TCP,
                         REFUSAL_QUEUE_FULL, &session->client);
        return CLOSE_REFUSED;
    }
    setup->place = place;
    setup->state = "queued";
    branch_begin(&setup->queued, &setup->coroutine, leave);
    if (config->queue_ms > 0)
        delay_begin(&setup->deadline, &setup->coroutine, lane,
                    config->queue_ms - MIN(now_ms - setup->origin.queued_ms, config->queue_ms));
    timer_start(lane, &place->poll, UNCHECKED_POLL_MS, poll_queue);
    return CLOSE_FINISHED;
}

enum close_reason queue_outcome(struct setup *setup)
{
    const struct session *session = session_of(setup);

    setup->state = "connecting";
    if (setup->coroutine.first == &setup->queued)
        return session->chosen ? CLOSE_FINISHED : setup->failure;
    LOG_LIMITED(LOG_LEVEL_WARNING,
                "endpoint \"%s\": no upstream was free for %s within queue_timeout",
                session_endpoint(session)->name, ip_format(&session->client).text);
    return CLOSE_QUEUE_TIMEOUT;
}
