#include "upstream/balancer.h"

#include "upstream/order.h"

#include <math.h>
#include <sys/param.h>

enum {
    RAMP_STEPS = 100
};

/* The members of the best rank decide: a session gets one of them, waits for them, or is refused.
 */
enum rank {
    RANK_PRIMARY,
    RANK_PRIMARY_UNCHECKED,
    RANK_PRIMARY_FULL,
    RANK_BACKUP,
    RANK_BACKUP_UNCHECKED,
    RANK_BACKUP_FULL,
    RANK_PRIMARY_DOWN,
    RANK_BACKUP_DOWN,
    RANK_AWAITED, /* down, and either full or not to be tried */
    RANK_NONE
};

static bool can_be_chosen(enum rank rank)
{
    return rank == RANK_PRIMARY || rank == RANK_BACKUP || rank == RANK_PRIMARY_DOWN ||
           rank == RANK_BACKUP_DOWN;
}

static enum rank rank_of(const struct member *member, const struct balance_request *request)
{
    const struct upstream *upstream = member->upstream;
    enum config_all_down policy = request->settings->when_all_down;
    bool is_full = member->max_sessions > 0 && upstream->sessions >= member->max_sessions;
    bool is_awaited = group_settings_has_check(request->settings) && upstream->hosts_awaited > 0;

    if (upstream_is_available(upstream, request->settings, request->now_ms)) {
        if (is_full)
            return member->backup ? RANK_BACKUP_FULL : RANK_PRIMARY_FULL;
        return member->backup ? RANK_BACKUP : RANK_PRIMARY;
    }
    bool is_usable = !upstream->disabled && upstream->hosts_enabled > 0;
    if (is_usable && is_awaited)
        return member->backup ? RANK_BACKUP_UNCHECKED : RANK_PRIMARY_UNCHECKED;
    if (policy != CONFIG_ALL_DOWN_TRY || !is_usable)
        return policy == CONFIG_ALL_DOWN_QUEUE ? RANK_AWAITED : RANK_NONE;
    if (is_full)
        return RANK_AWAITED;
    return member->backup ? RANK_BACKUP_DOWN : RANK_PRIMARY_DOWN;
}

/* Those of the best rank that are not yet tried. */
struct candidates {
    enum rank rank;
    size_t count;
    struct member *members[BOUND_UPSTREAMS];
};

static void find_candidates(struct member *members, size_t count,
                            const struct balance_request *request, struct tried *tried,
                            struct candidates *best)
{
    best->rank = RANK_NONE;
    best->count = 0;
    for (size_t i = 0; i < count; i++) {
        enum rank rank = rank_of(&members[i], request);
        uint64_t bit = UINT64_C(1) << i % 64;

        /* A session that waits for an upstream to come back may try it again. */
        if (rank == RANK_AWAITED && request->settings->when_all_down == CONFIG_ALL_DOWN_QUEUE)
            tried->bits[i / 64] &= ~bit;
        if (tried->bits[i / 64] & bit)
            continue;
        if (rank < best->rank) {
            best->rank = rank;
            best->count = 0;
        }
        if (rank == best->rank)
            best->members[best->count++] = &members[i];
    }
}

/* Only an upstream of the client's own family can be given the client's address. */
static void prefer_family(struct candidates *best, sa_family_t family)
{
    size_t kept = 0;

    for (size_t i = 0; i < best->count; i++) {
        const struct address *address = &best->members[i]->upstream->address;
        if (address->kind != ADDRESS_IP || address->ip.sa.sa_family == family)
            best->members[kept++] = best->members[i];
    }
    if (kept > 0)
        best->count = kept;
}

/* With slow_start it is counted in steps, and rises from one step when the upstream comes up. */
static long weight_of(const struct member *member, const struct balance_request *request)
{
    uint64_t ramp_ms = request->settings->slow_start_ms;

    if (ramp_ms == 0)
        return (long)member->weight;

    uint64_t since_ms = member->upstream->up_since_ms;
    uint64_t up_ms = MIN(MAX(request->now_ms, since_ms) - since_ms, ramp_ms);
    return (long)(member->weight *
                  (since_ms == 0 ? RAMP_STEPS : MAX(up_ms * RAMP_STEPS / ramp_ms, 1)));
}

/*
 * The highest wins. For source-hash this is rendezvous hashing: a client's score for an upstream
 * does not depend on the others, so only the clients of one that is lost have to move.
 */
static double score_of(const struct member *member, const struct balance_request *request)
{
    double weight = (double)weight_of(member, request);

    if (request->settings->balance == CONFIG_BALANCE_LEAST_SESSIONS)
        return -((double)member->upstream->sessions + (request->settings->slow_start_ms > 0)) /
               weight;
    if (request->settings->balance == CONFIG_BALANCE_ROUND_ROBIN)
        return 0;
    return log(((double)(upstream_hash(member->upstream, request->client) >> 12) + 0.5) / 0x1p52) /
           weight;
}

/* Equal scores take turns: each member earns its weight, and the chosen one pays for all. */
static struct member *pick(struct member *const *members, size_t count,
                           const struct balance_request *request)
{
    struct member *best = members[0];
    /* The x87 unit holds more bits than a double. Only stored scores compare as equal to `top`. */
    volatile double scores[BOUND_UPSTREAMS];
    double top = -HUGE_VAL;
    long earned = 0;

    for (size_t i = 0; i < count; i++) {
        scores[i] = score_of(members[i], request);
        top = scores[i] > top ? scores[i] : top;
    }
    for (size_t i = 0; i < count; i++) {
        if (scores[i] < top)
            continue;
        long weight = weight_of(members[i], request);
        members[i]->credit += weight;
        if (earned == 0 || members[i]->credit > best->credit)
            best = members[i];
        earned += weight;
    }
    best->credit -= earned;
    return best;
}

struct upstream *balancer_choose(struct member *members, size_t count,
                                 const struct balance_request *request, struct tried *tried)
{
    struct candidates best;
    struct member *chosen;

    /* Another group that has the upstream too may take its last place meanwhile. */
    do {
        find_candidates(members, count, request, tried, &best);
        tried->may_wait = best.rank != RANK_NONE;
        if (!can_be_chosen(best.rank))
            return NULL;
        if (request->settings->transparent && request->client->sa.sa_family != AF_UNIX)
            prefer_family(&best, request->client->sa.sa_family);
        chosen = best.count == 1 ? best.members[0] : pick(best.members, best.count, request);
    } while (!upstream_enter_below(chosen->upstream, chosen->max_sessions));

    size_t index = (size_t)(chosen - members);
    tried->bits[index / 64] |= UINT64_C(1) << index % 64;
    return chosen->upstream;
}

bool balancer_awaits_verdict(struct member *members, size_t count,
                             const struct balance_request *request)
{
    struct candidates best;

    find_candidates(members, count, request, &(struct tried){0}, &best);
    return best.rank == RANK_PRIMARY_UNCHECKED || best.rank == RANK_BACKUP_UNCHECKED;
}
