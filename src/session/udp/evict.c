#include "session/udp/evict.h"

#include "session/udp/exchange.h"
#include "session/udp/offload.h"

enum {
    FALLEN_SILENT_MS = 1000,
    STEADY_SILENT_MS = 30000, /* longer than the keep-alives of tunnels and phones */
    FLOOD_FROM = 16,          /* one-shot flows */
    SESSIONS_SEARCHED = 16,
};

void udp_rank_set(struct udp_session *udp, enum udp_rank rank)
{
    const struct session *session = &udp->session;
    struct eviction_queue *queue =
        session_endpoint(session)->udp->queues[session->lane_state->index];

    if (udp->rank != RANK_COUNT)
        eviction_queue_remove(queue, udp->rank, &udp->queued);
    if (rank != RANK_COUNT)
        eviction_queue_add(queue, rank, &udp->queued);
    udp->rank = rank;
}

void udp_rank_traffic(struct udp_session *udp, enum side side)
{
    const struct session *session = &udp->session;

    if (side == SIDE_UPSTREAM) {
        if (udp->rank == RANK_UNANSWERED)
            udp_rank_set(udp, RANK_ANSWERED);
    } else if (udp->rank == RANK_COUNT) {
        udp_rank_set(udp, session_endpoint(session)->echo ? RANK_ANSWERED : RANK_UNANSWERED);
    } else if (session->active_ms - session->started_ms >= UDP_STEADY_FROM_MS) {
        udp_rank_set(udp, RANK_STEADY);
    } else if (udp->rank == RANK_UNANSWERED && !udp->has_asked_twice) {
        /* Stub resolvers send their queries for IPv4 and IPv6 together. */
        udp->has_asked_twice = true;
    } else if (udp->rank != RANK_BRIEF) {
        udp_rank_set(udp, RANK_BRIEF);
    }
}

/* Traffic does not reorder a queue, so this does: it sends those that are in use to the end. */
static struct udp_session *find_silent(struct eviction_queue *queue, enum udp_rank rank,
                                       uint64_t silent_ms)
{
    struct list *sessions = &queue->sessions[rank];
    uint64_t now_ms = lane_now_ms(queue->lane_state->lane);

    for (int i = 0; i < SESSIONS_SEARCHED && !list_is_empty(sessions); i++) {
        struct udp_session *udp = CONTAINER_OF(sessions->next, struct udp_session, queued);

        if (udp->offload)
            udp_offload_collect(udp);
        if (udp->rank != rank)
            continue;
        if (now_ms - udp->session.active_ms >= silent_ms)
            return udp;
        /* One-shot flows are in order, unless their upstream goes on sending. */
        if (rank < RANK_BRIEF &&
            udp->session.active_ms - udp->session.started_ms < UDP_STEADY_FROM_MS)
            return NULL;
        udp_rank_set(udp, rank == RANK_ANSWERED ? RANK_STEADY : rank);
    }
    return NULL;
}

/* A flood is of the commoner kind, so a slow query or a new tunnel beside it is left alone. */
static struct udp_session *oldest_of_flood(struct eviction_queue *queue, long large)
{
    unsigned answered = queue->counts[RANK_ANSWERED];
    unsigned unanswered = queue->counts[RANK_UNANSWERED];
    struct udp_session *udp =
        find_silent(queue, answered >= unanswered ? RANK_ANSWERED : RANK_UNANSWERED, 0);

    if (!udp || large == 0)
        return udp;

    unsigned others = queue->counts[RANK_BRIEF] + queue->counts[RANK_STEADY];
    bool is_flood = answered + unanswered >= MIN(others, FLOOD_FROM) &&
                    (long)session_endpoint(&udp->session)->stats->sessions[PROTOCOL_UDP] >= large;
    return is_flood ? udp : NULL;
}

static struct udp_session *choose(struct eviction_queue *queue, long large)
{
    struct udp_session *udp = find_silent(queue, RANK_ANSWERED, FALLEN_SILENT_MS);

    /* Where most clients ask twice, the young one-shot flows are those that await their reply. */
    if (!udp &&
        queue->counts[RANK_BRIEF] > queue->counts[RANK_ANSWERED] + queue->counts[RANK_UNANSWERED])
        udp = find_silent(queue, RANK_BRIEF, FALLEN_SILENT_MS);
    udp = udp ? udp : oldest_of_flood(queue, MAX(large, 1));
    udp = udp ? udp : find_silent(queue, RANK_UNANSWERED, FALLEN_SILENT_MS);
    udp = udp ? udp : find_silent(queue, RANK_BRIEF, FALLEN_SILENT_MS);
    udp = udp ? udp : find_silent(queue, RANK_STEADY, STEADY_SILENT_MS);
    return udp || large > 0 ? udp : oldest_of_flood(queue, 0);
}

/* With few ports to choose from, the reply to an evicted exchange would meet a later one. */
static bool must_keep_its_port(const struct udp_session *udp)
{
    const struct session *session = &udp->session;

    if (session->kind != &exchange_kind)
        return false;

    const struct quota *ports =
        &session_endpoint(session)->udp->ports->quotas.of[RESOURCE_UDP_PORTS];
    bool is_overdue = lane_now_ms(session_lane(session)) - session->active_ms >= FALLEN_SILENT_MS;
    return ports->used > ports->capacity - ports->capacity / (is_overdue ? 4 : 2);
}

bool udp_evict(struct eviction_queue *queue, long large)
{
    struct udp_session *udp = choose(queue, large);

    if (!udp || udp->session.frozen || must_keep_its_port(udp))
        return false;

    const struct endpoint_core *core = session_endpoint(&udp->session);
    if (!core->udp->told_of_evictions && !atomic_exchange(&core->udp->told_of_evictions, true))
        log_line(LOG_LEVEL_WARNING,
                 "endpoint \"%s\": descriptors or local ports are short, so old UDP sessions give "
                 "way to new clients%s",
                 core->name,
                 core->echo ? ""
                 : udp->session.kind == &exchange_kind
                     ? "; shorten idle_timeout, or add source addresses"
                     : "; set replies = 1 for queries such as DNS, or replies = 0 for one-way "
                       "datagrams such as syslog");
    session_close(&udp->session, CLOSE_EVICTED);
    return true;
}
