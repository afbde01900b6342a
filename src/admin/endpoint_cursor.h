/*
 * Steps through the endpoints that there were at its start, in their order, across any reloads. It
 * keeps their names and not their table, or each stalled reader could keep a whole configuration
 * alive. From any one thread.
 */
#pragma once

#include "server/endpoint.h"
#include "server/server.h"

struct endpoint_cursor {
    struct endpoint *endpoint; /* counted; NULL before the first, and for one that has gone */
    bool removed;              /* already at the start */

    struct server *server;
    char *names; /* one after another, each with its NUL */
    size_t configured;
    size_t count;
    size_t index;  /* of the next */
    size_t offset; /* of the next one's name */
};

/* Returns false when out of memory. Either way the cursor must be closed. */
bool endpoint_cursor_open(struct endpoint_cursor *cursor, struct server *server);
void endpoint_cursor_close(struct endpoint_cursor *cursor);

/* After the last endpoint it returns false, and is before the first again. */
bool endpoint_cursor_next(struct endpoint_cursor *cursor);
