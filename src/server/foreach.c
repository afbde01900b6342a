#include "server/foreach.h"

#include "server/internal.h"

#include <assert.h>

static void step(struct task *task)
{
    struct foreach_lane *foreach = CONTAINER_OF(task, struct foreach_lane, task);
    struct server *server = foreach->server;

    if (foreach->index == server->lane_count) {
        foreach->under_way = false;
        foreach->finish(foreach);
        return;
    }
    if (foreach->visit(foreach, server->lane_states[foreach->index]))
        foreach->index++;
    lane_post(server->lane_states[foreach->index % server->lane_count]->lane, task);
}

void foreach_lane_start(struct foreach_lane *foreach, struct server *server)
{
    assert(!foreach->under_way && lane_is_current(server_lane(server)));
    foreach->under_way = true;
    foreach->server = server;
    foreach->index = 0;
    foreach->task.run = step;
    lane_post(server_lane(server), &foreach->task);
}
