/* Visits every session on its own lane, a few in each turn, so that no lane is held up. */
#pragma once

#include "server/foreach.h"
#include "session/session.h"

/* Visits never run at the same time. */
struct foreach_session {
    void (*visit)(struct foreach_session *iterator,
                  struct session *session);           /* may close that session */
    void (*finish)(struct foreach_session *iterator); /* on lane 0; may free the iterator */
    uint64_t last_id;    /* later sessions are left out, so that the iteration ends */
    bool renews_last_id; /* on reaching each lane, so as to miss none that has been admitted */
    struct foreach_lane foreach;
    struct list link;  /* in the lane that it is visiting */
    struct list *next; /* the place in that lane's sessions, or NULL between lanes */
};

/* On lane 0, with the fields before `foreach` set and the rest zeroed. */
void foreach_session_start(struct foreach_session *iterator, struct server *server);

/* For a session that is about to leave its lane's list. */
void foreach_session_skip(const struct session *session);
