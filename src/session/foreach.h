/* Visits every session on its own lane, a few in each turn, so that no lane is held up. */
#pragma once

#include "session/session.h"

/* Visits never run at the same time. */
struct foreach_session {
    void (*visit)(struct foreach_session *iterator,
                  struct session *session);           /* may close that session */
    void (*finish)(struct foreach_session *iterator); /* on lane 0; may free the walk */
    uint64_t last_id; /* later sessions are left out, so that the walk ends */
    struct foreach_lane foreach;
    struct list link;  /* in the shard that it is walking */
    struct list *next; /* the place in that shard's sessions, or NULL between shards */
};

/* On lane 0, with the first three fields set and the rest zeroed. */
void foreach_session_start(struct foreach_session *iterator, struct server *server);

/* For a session that is about to leave its shard's list. */
void foreach_session_skip(const struct session *session);
