#include "server/eviction.h"

#include "base/macros.h"
#include "server/internal.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    /* With a 16th free, the rule of fair shares refuses nobody. */
    FREE_PART = 16,
    FREE_MIN = 2,
    SLACK_PART = 64, /* what a lane frees beyond that for another, so that it is asked seldom */
    LARGE_PART = 16, /* an endpoint with this part of a resource may lose flows that are young */
    FAVOUR_PART = 4,
    QUEUES_COMPARED = 32,
    EVICTIONS_PER_CLIENT = 4,
    EVICTIONS_PER_TURN = 256,
    SPARED_MS = 100,
};

struct udp_holdings *udp_holdings_create(struct server_shared *shared, struct port_pool *ports)
{
    struct udp_holdings *holdings =
        calloc(1, sizeof *holdings + shared->lane_count * sizeof(struct eviction_queue *));

    if (!holdings)
        return NULL;
    *holdings = (struct udp_holdings){.references = 1, .shared = shared, .ports = ports};
    if (!ports || (holdings->share = share_create(&ports->quotas)))
        return holdings;
    free(holdings);
    return NULL;
}

struct udp_holdings *udp_holdings_hold(struct udp_holdings *holdings)
{
    holdings->references++;
    return holdings;
}

void udp_holdings_release(struct udp_holdings *holdings)
{
    if (!holdings || --holdings->references > 0)
        return;
    pthread_mutex_lock(&holdings->shared->candidates.lock);
    for (unsigned i = 0; i < holdings->shared->lane_count; i++) {
        if (holdings->queues[i])
            list_remove(&holdings->queues[i]->link);
        free(holdings->queues[i]);
    }
    pthread_mutex_unlock(&holdings->shared->candidates.lock);
    share_release(holdings->share);
    free(holdings);
}

struct eviction_queue *udp_holdings_queue(struct udp_holdings *holdings,
                                          struct lane_state *lane_state)
{
    struct eviction_queue *queue = holdings->queues[lane_state->index];

    if (queue || !(queue = malloc(sizeof *queue)))
        return queue;
    *queue = (struct eviction_queue){.lane_state = lane_state, .holdings = holdings};
    list_init(&queue->link);
    list_init(&queue->hello_account.hellos);
    for (int rank = 0; rank < RANK_COUNT; rank++)
        list_init(&queue->sessions[rank]);
    holdings->queues[lane_state->index] = queue;
    return queue;
}

void eviction_queue_add(struct eviction_queue *queue, enum udp_rank rank, struct list *link)
{
    struct eviction_candidates *candidates = &queue->lane_state->shared->candidates;

    list_insert(&queue->sessions[rank], link);
    queue->counts[rank]++;
    if (queue->listed || !queue->holdings->ports)
        return;
    pthread_mutex_lock(&candidates->lock);
    if (!atomic_exchange(&queue->listed, true))
        list_insert(candidates->queues.next, &queue->link);
    pthread_mutex_unlock(&candidates->lock);
}

void eviction_queue_remove(struct eviction_queue *queue, enum udp_rank rank, struct list *link)
{
    list_remove(link);
    queue->counts[rank]--;
}

/* One-shot flows count before any number of steady ones. */
static uint64_t weigh(const struct eviction_queue *queue)
{
    return (uint64_t)(queue->counts[RANK_UNANSWERED] + queue->counts[RANK_ANSWERED]) << 32 |
           (queue->counts[RANK_BRIEF] + queue->counts[RANK_STEADY]);
}

static uint64_t weigh_endpoint(const struct udp_holdings *holdings)
{
    uint64_t weight = 0;

    for (unsigned i = 0; i < holdings->shared->lane_count; i++)
        weight += holdings->queues[i] ? weigh(holdings->queues[i]) : 0;
    return weight;
}

/* Lanes with about as much would only ask each other, and evict less than they admit. */
static uint64_t favour(const struct lane_state *here, const struct eviction_queue *queue,
                       uint64_t weight)
{
    return queue->lane_state == here ? weight + weight / FAVOUR_PART : weight;
}

/* An empty queue leaves the list. Its lane counts a session before it looks at `listed`. */
static void rotate(struct eviction_candidates *candidates, struct eviction_queue *queue)
{
    list_remove(&queue->link);
    queue->listed = false;
    if (weigh(queue) > 0) {
        queue->listed = true;
        list_insert(&candidates->queues, &queue->link);
    }
}

/*
 * Compares a few queues with the last one that was chosen, so it soon comes to the largest. Only
 * the lane in `owner` may use the result, since only there its sessions keep it alive.
 */
static struct eviction_queue *choose_queue(struct lane_state *here, const struct port_pool *ports,
                                           struct lane_state **owner)
{
    struct eviction_candidates *candidates = &here->shared->candidates;
    struct eviction_queue *chosen = NULL;
    uint64_t most = 0;

    pthread_mutex_lock(&candidates->lock);
    const struct list *last = candidates->queues.previous;
    for (unsigned i = 0; i < QUEUES_COMPARED && !list_is_empty(&candidates->queues); i++) {
        struct eviction_queue *queue =
            CONTAINER_OF(candidates->queues.next, struct eviction_queue, link);
        uint64_t weight = favour(here, queue, weigh_endpoint(queue->holdings));
        bool is_larger =
            chosen && chosen->holdings == queue->holdings
                ? favour(here, queue, weigh(queue)) > favour(here, chosen, weigh(chosen))
                : weight > most;

        rotate(candidates, queue);
        if (is_larger && queue->listed && (!ports || queue->holdings->ports == ports) &&
            queue->spared_until_ms <= lane_now_ms(here->lane)) {
            chosen = queue;
            most = weight;
        }
        if (&queue->link == last)
            break;
    }
    if (chosen) {
        list_remove(&chosen->link);
        list_insert(candidates->queues.next, &chosen->link);
        *owner = chosen->lane_state;
    }
    pthread_mutex_unlock(&candidates->lock);
    return chosen;
}

static const struct quota *quota_of(const struct server_shared *shared,
                                    const struct port_pool *ports)
{
    return ports ? &ports->quotas.of[RESOURCE_UDP_PORTS] : &shared->quotas.of[RESOURCE_DESCRIPTORS];
}

static bool is_short(const struct server_shared *shared, const struct port_pool *ports,
                     bool with_slack)
{
    const struct quota *quota = quota_of(shared, ports);
    long capacity = quota->capacity;
    /* Where others hold most ports, the kernel is slow to find one unless many of ours are free. */
    long margin = MAX(capacity / FREE_PART, ports ? MIN(capacity / 2, udp_ports_spare()) : 0);

    return capacity - quota->used <
           margin + FREE_MIN + (with_slack ? capacity / SLACK_PART + FREE_MIN : 0);
}

/* Returns the lane that has to go on, if that is another. */
static struct lane_state *evict(struct lane_state *here, const struct port_pool *ports,
                                bool for_another)
{
    const struct quota *quota = quota_of(here->shared, ports);

    for (int left = for_another ? EVICTIONS_PER_TURN : EVICTIONS_PER_CLIENT;
         left > 0 && is_short(here->shared, ports, for_another); left--) {
        struct lane_state *owner = NULL;
        struct eviction_queue *queue = choose_queue(here, ports, &owner);

        if (owner != here)
            return owner;
        if (!here->server->sessions.evict_udp(queue, quota->capacity / LARGE_PART))
            queue->spared_until_ms = lane_now_ms(here->lane) + SPARED_MS;
    }
    return NULL;
}

static void serve_request(struct task *task)
{
    struct lane_state *here = CONTAINER_OF(task, struct lane_state, eviction.task);
    const struct port_pool *ports = atomic_exchange(&here->eviction.ports, NULL);

    here->eviction.posted = false;
    if (ports)
        evict(here, ports, true);
    evict(here, NULL, true);
    here->shared->candidates.requests--;
}

void eviction_make_room(struct lane_state *here, const struct port_pool *ports)
{
    struct lane_state *owner = evict(here, ports, false);

    if (!owner)
        return;
    if (ports)
        owner->eviction.ports = ports;
    if (atomic_exchange(&owner->eviction.posted, true))
        return;
    here->shared->candidates.requests++;
    owner->eviction.task.run = serve_request;
    lane_post(owner->lane, &owner->eviction.task);
}

bool eviction_replace(struct lane_state *here, const struct udp_holdings *holdings)
{
    struct eviction_queue *queue = holdings->queues[here->index];

    return queue && here->server->sessions.evict_udp(queue, 0);
}

bool eviction_is_awaited(const struct server_shared *shared, const struct port_pool *ports)
{
    return shared->candidates.requests > 0 &&
           (is_short(shared, NULL, false) || is_short(shared, ports, false));
}
