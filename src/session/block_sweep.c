#include "session/block_sweep.h"

static void end_if_blocked(struct foreach_session *iterator, struct session *session)
{
    struct block_sweep *sweep = CONTAINER_OF(iterator, struct block_sweep, iterator);

    if (cidr_block_contains(&sweep->source, &session->client) && !session->frozen) {
        sweep->ended++;
        session_close(session, CLOSE_BLOCKED);
    }
}

static void finish(struct foreach_session *iterator)
{
    struct block_sweep *sweep = CONTAINER_OF(iterator, struct block_sweep, iterator);

    sweep->finish(sweep);
}

void block_sweep_start(struct block_sweep *sweep, struct server *server)
{
    sweep->iterator =
        (struct foreach_session){.visit = end_if_blocked, .finish = finish, .renews_last_id = true};
    foreach_session_start(&sweep->iterator, server);
}
