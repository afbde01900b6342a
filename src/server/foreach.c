#include "server/foreach.h"

#include "server/internal.h"

#include <assert.h>

static void step(struct task *task)
{
    struct tour *tour = CONTAINER_OF(task, struct tour, task);
    struct server *server = tour->server;

    if (tour->index == server->shard_count) {
        tour->under_way = false;
        tour->finish(tour);
        return;
    }
    if (tour->visit(tour, server->shards[tour->index]))
        tour->index++;
    lane_post(server->shards[tour->index % server->shard_count]->lane, task);
}

void tour_start(struct tour *tour, struct server *server)
{
    assert(!tour->under_way && lane_is_current(server_lane(server)));
    tour->under_way = true;
    tour->server = server;
    tour->index = 0;
    tour->task.run = step;
    lane_post(server_lane(server), &tour->task);
}
