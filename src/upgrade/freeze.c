#include "upgrade/state.h"

#include "server/binding.h"

void handover_clear(struct handover *handover)
{
    for (size_t i = 0; i < handover->heritage_count; i++) {
        endpoint_release(handover->heritages[i].by_echo[false]);
        endpoint_release(handover->heritages[i].by_echo[true]);
    }
    free(handover->heritages);
    free(handover->listeners);
    parcel_clear(&handover->parcel);
    *handover = (struct handover){.server = handover->server};
}

void handover_offer(struct handover *handover)
{
    handover->server->held = true;
    bindings_save(handover);
}

static bool pause_shard(struct tour *tour, struct shard *shard)
{
    struct handover *handover = CONTAINER_OF(tour, struct handover, tour);

    LIST_EACH (link, &tour->server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        for (unsigned i = 0; i < binding->listener_count; i++) {
            if (binding->listeners[i].shard != shard)
                continue;
            listener_pause(&binding->listeners[i]);
            listener_save(&handover->parcel, &binding->listeners[i]);
        }
    }
    LIST_EACH (link, &shard->sessions) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        if (!session->kind->freeze || !session->kind->freeze(session))
            continue;
        session_save(&handover->parcel, session);
        handover->moved++;
    }
    shard->has_frozen = true;
    return true;
}

static void paused(struct tour *tour)
{
    struct handover *handover = CONTAINER_OF(tour, struct handover, tour);

    endpoints_save(handover);
    handover->done->run(handover->done);
}

void handover_pause(struct handover *handover, struct task *done)
{
    parcel_clear(&handover->parcel);
    handover->done = done;
    handover->tour = (struct tour){.visit = pause_shard, .finish = paused};
    tour_start(&handover->tour, handover->server);
}

void handover_release(struct server *server)
{
    server->held = false;
    server->handed_over = true;
    LIST_EACH (link, &server->bindings)
        socket_file_disown(&CONTAINER_OF(link, struct binding, link)->file);
}

void handover_accept(struct handover *handover, struct task *prepared)
{
    handover->server->instead_of_serving = prepared;
    bindings_load(handover);
}

static bool restore_shard(struct tour *tour, struct shard *shard)
{
    struct handover *handover = CONTAINER_OF(tour, struct handover, tour);

    listeners_load(handover, shard);
    sessions_load(handover, shard);
    shard->has_frozen = true;
    return true;
}

static void restored(struct tour *tour)
{
    struct handover *handover = CONTAINER_OF(tour, struct handover, tour);

    handover->done->run(handover->done);
}

void handover_restore(struct handover *handover, struct task *done)
{
    endpoints_load(handover);
    handover->done = done;
    handover->tour = (struct tour){.visit = restore_shard, .finish = restored};
    tour_start(&handover->tour, handover->server);
}

void handover_resume(struct server *server, struct task *applied)
{
    if (server->instead_of_serving)
        LIST_EACH (link, &server->bindings)
            binding_grow(CONTAINER_OF(link, struct binding, link));
    server->instead_of_serving = NULL;
    server->applied = applied;
    server->prepared.run(&server->prepared);
}
