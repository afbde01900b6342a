#include "upstream/balancer.h"

#include "upstream/order.h"

#include <math.h>

/* The choice is made among the members of the best rank that there is. */
enum rank {
    RANK_PRIMARY,
    RANK_BACKUP,
    RANK_PRIMARY_DOWN,
    RANK_BACKUP_DOWN,
    RANK_NONE
};

static enum rank rank_of(const struct member *member, const struct balance_request *request)
{
    if (member->upstream->disabled || member->upstream->host_count == 0)
        return RANK_NONE;
    if (upstream_is_available(member->upstream, request->settings, request->now_ms))
        return member->backup ? RANK_BACKUP : RANK_PRIMARY;
    return member->backup ? RANK_BACKUP_DOWN : RANK_PRIMARY_DOWN;
}

/* Writes the members of the best rank that are not yet tried, and returns how many. */
static size_t find_candidates(struct member *members, size_t count,
                              const struct balance_request *request, const struct tried *tried,
                              struct member **candidates)
{
    enum rank best = RANK_BACKUP_DOWN;
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        enum rank rank =
            tried->bits[i / 64] >> i % 64 & 1 ? RANK_NONE : rank_of(&members[i], request);
        if (rank < best) {
            best = rank;
            found = 0;
        }
        if (rank == best)
            candidates[found++] = &members[i];
    }
    return found;
}

/*
 * The highest wins. For source-hash this is rendezvous hashing: a client's score for an upstream
 * does not depend on the others, so only the clients of one that is lost have to move.
 */
static double score_of(const struct member *member, const struct balance_request *request)
{
    double weight = member->weight;

    if (request->settings->balance == CONFIG_BALANCE_LEAST_SESSIONS)
        return -(double)member->upstream->sessions / weight;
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
        members[i]->credit += (long)members[i]->weight;
        if (earned == 0 || members[i]->credit > best->credit)
            best = members[i];
        earned += (long)members[i]->weight;
    }
    best->credit -= earned;
    return best;
}

struct upstream *balancer_choose(struct member *members, size_t count,
                                 const struct balance_request *request, struct tried *tried)
{
    struct member *candidates[BOUND_UPSTREAMS];
    size_t found = find_candidates(members, count, request, tried, candidates);
    if (found == 0)
        return NULL;

    struct member *chosen = found == 1 ? candidates[0] : pick(candidates, found, request);
    size_t index = (size_t)(chosen - members);
    tried->bits[index / 64] |= UINT64_C(1) << index % 64;
    return chosen->upstream;
}
