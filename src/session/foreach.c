#include "session/foreach.h"

enum {
    VISITS_PER_TURN = 128
};

static bool visit_shard(struct tour *tour, struct shard *shard)
{
    struct walk *walk = CONTAINER_OF(tour, struct walk, tour);

    if (!walk->next) {
        walk->next = shard->sessions.next;
        list_insert(&shard->walks, &walk->link);
    }
    for (int i = 0; i < VISITS_PER_TURN; i++) {
        struct session *session = CONTAINER_OF(walk->next, struct session, link);
        if (walk->next == &shard->sessions || session->id > walk->last_id) {
            list_remove(&walk->link);
            walk->next = NULL;
            return true;
        }
        walk->next = walk->next->next;
        walk->visit(walk, session);
    }
    return false;
}

static void finish(struct tour *tour)
{
    struct walk *walk = CONTAINER_OF(tour, struct walk, tour);

    walk->finish(walk);
}

void walk_start(struct walk *walk, struct server *server)
{
    walk->tour = (struct tour){.visit = visit_shard, .finish = finish};
    tour_start(&walk->tour, server);
}

void walk_step_past(const struct session *session)
{
    LIST_EACH (link, &session->shard->walks) {
        struct walk *walk = CONTAINER_OF(link, struct walk, link);
        if (walk->next == &session->link)
            walk->next = session->link.next;
    }
}
