#include "session/foreach.h"

enum {
    VISITS_PER_TURN = 128
};

static bool visit_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    struct foreach_session *iterator = CONTAINER_OF(foreach, struct foreach_session, foreach);

    if (!iterator->next) {
        if (iterator->renews_last_id)
            iterator->last_id = lane_state->shared->last_session_id;
        iterator->next = lane_state->sessions.next;
        list_insert(&lane_state->iterators, &iterator->link);
    }
    for (int i = 0; i < VISITS_PER_TURN; i++) {
        struct session *session = CONTAINER_OF(iterator->next, struct session, link);
        if (iterator->next == &lane_state->sessions || session->id > iterator->last_id) {
            list_remove(&iterator->link);
            iterator->next = NULL;
            return true;
        }
        iterator->next = iterator->next->next;
        if (session->kind->collect)
            session->kind->collect(session);
        iterator->visit(iterator, session);
    }
    return false;
}

static void finish(struct foreach_lane *foreach)
{
    struct foreach_session *iterator = CONTAINER_OF(foreach, struct foreach_session, foreach);

    iterator->finish(iterator);
}

void foreach_session_start(struct foreach_session *iterator, struct server *server)
{
    iterator->foreach = (struct foreach_lane){.visit = visit_lane, .finish = finish};
    foreach_lane_start(&iterator->foreach, server);
}

void foreach_session_skip(const struct session *session)
{
    LIST_EACH (link, &session->lane_state->iterators) {
        struct foreach_session *iterator = CONTAINER_OF(link, struct foreach_session, link);
        if (iterator->next == &session->link)
            iterator->next = session->link.next;
    }
}
