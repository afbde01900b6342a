#include "upstream/balancer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The choice is made among the seats of the best rank that there is. */
enum rank {
    RANK_PRIMARY,
    RANK_BACKUP,
    RANK_PRIMARY_DOWN,
    RANK_BACKUP_DOWN,
    RANK_NONE
};

static int compare_with_address(const void *address, const void *element)
{
    return strcmp(address, (*(struct member *const *)element)->config->address.text);
}

static int compare_members(const void *left, const void *right)
{
    const struct member *a = *(struct member *const *)left;
    const struct member *b = *(struct member *const *)right;
    int order = compare_with_address(a->config->address.text, right);

    return order ? order : (a > b) - (a < b);
}

struct upstream *balancer_find(const struct balancer *balancer, const char *address)
{
    struct member **found = balancer
                                ? bsearch(address, balancer->by_address, balancer->member_count,
                                          sizeof(struct member *), compare_with_address)
                                : NULL;

    return found ? (*found)->upstream : NULL;
}

static void lay_out(struct balancer *balancer, const struct endpoint_config *config)
{
    size_t count = 0;

    for (size_t r = 0; r < config->route_count; r++) {
        const struct route_config *route = &config->routes[r];
        balancer->routes[r] = (struct route){&balancer->members[count], route->upstream_count};
        for (size_t i = 0; i < route->upstream_count; i++, count++) {
            balancer->members[count].config = &route->upstreams[i];
            balancer->by_address[count] = &balancer->members[count];
        }
    }
    qsort(balancer->by_address, count, sizeof(struct member *), compare_members);
}

static bool fill_members(struct balancer *balancer, struct endpoint_config *config,
                         const struct balancer *previous)
{
    struct upstream *upstream = NULL;

    for (size_t i = 0; i < balancer->member_count; i++) {
        struct member *member = balancer->by_address[i];
        const struct address *address = &member->config->address;

        if (!upstream || strcmp(upstream->address->text, address->text) != 0) {
            upstream = balancer_find(previous, address->text);
            upstream = upstream ? upstream_hold(upstream) : upstream_create(config, address);
            if (!upstream)
                return false;
            member->is_first = true;
        }
        member->upstream = upstream;
    }
    return true;
}

struct balancer *balancer_create(struct endpoint_config *config, const struct balancer *previous)
{
    size_t count = 0;

    for (size_t r = 0; r < config->route_count; r++)
        count += config->routes[r].upstream_count;
    struct balancer *balancer =
        calloc(1, sizeof *balancer + count * (sizeof(struct member) + sizeof(struct member *)) +
                      config->route_count * sizeof(struct route));
    if (!balancer)
        return NULL;

    pthread_mutex_init(&balancer->lock, NULL);
    balancer->member_count = count;
    balancer->by_address = (struct member **)(balancer->members + count);
    balancer->routes = (struct route *)(balancer->by_address + count);
    lay_out(balancer, config);
    if (fill_members(balancer, config, previous))
        return balancer;
    balancer_destroy(balancer);
    return NULL;
}

void balancer_destroy(struct balancer *balancer)
{
    if (!balancer)
        return;
    for (size_t i = 0; i < balancer->member_count; i++)
        if (balancer->members[i].is_first)
            upstream_release(balancer->members[i].upstream);
    pthread_mutex_destroy(&balancer->lock);
    free(balancer);
}

static enum rank rank_of(const struct member *member, const struct balance_request *request)
{
    if (member->upstream->disabled || member->upstream->host_count == 0)
        return RANK_NONE;
    if (upstream_is_available(member->upstream, request))
        return member->config->backup ? RANK_BACKUP : RANK_PRIMARY;
    return member->config->backup ? RANK_BACKUP_DOWN : RANK_PRIMARY_DOWN;
}

/* Writes the seats of the best rank that are not yet tried, and returns how many. */
static size_t shortlist(const struct route *route, const struct balance_request *request,
                        const struct tried *tried, struct member **members)
{
    enum rank best = RANK_BACKUP_DOWN;
    size_t count = 0;

    for (size_t i = 0; i < route->count; i++) {
        enum rank rank =
            tried->bits[i / 64] >> i % 64 & 1 ? RANK_NONE : rank_of(&route->members[i], request);
        if (rank < best) {
            best = rank;
            count = 0;
        }
        if (rank == best)
            members[count++] = &route->members[i];
    }
    return count;
}

/*
 * The highest wins. For source-hash this is rendezvous hashing: a client's score for an upstream
 * does not depend on the others, so only the clients of one that is lost have to move.
 */
static double score_of(const struct member *member, const struct balance_request *request)
{
    double weight = member->config->weight;

    if (request->config->balance == CONFIG_BALANCE_LEAST_SESSIONS)
        return -(double)member->upstream->sessions / weight;
    if (request->config->balance == CONFIG_BALANCE_ROUND_ROBIN)
        return 0;
    return log(((double)(upstream_hash(member->upstream, request->client) >> 12) + 0.5) / 0x1p52) /
           weight;
}

/* Equal scores take turns: each seat earns its weight, and the chosen one pays for all. */
static struct member *pick(struct member *const *members, size_t count,
                           const struct balance_request *request)
{
    struct member *best = members[0];
    double scores[BOUND_UPSTREAMS];
    double top = -HUGE_VAL;
    long earned = 0;

    for (size_t i = 0; i < count; i++) {
        scores[i] = score_of(members[i], request);
        top = scores[i] > top ? scores[i] : top;
    }
    for (size_t i = 0; i < count; i++) {
        if (scores[i] < top)
            continue;
        members[i]->credit += members[i]->config->weight;
        if (earned == 0 || members[i]->credit > best->credit)
            best = members[i];
        earned += members[i]->config->weight;
    }
    best->credit -= earned;
    return best;
}

struct upstream *balancer_choose(struct balancer *balancer, size_t route,
                                 const struct balance_request *request, struct tried *tried)
{
    struct member *members[BOUND_UPSTREAMS];
    size_t count = shortlist(&balancer->routes[route], request, tried, members);
    if (count == 0)
        return NULL;

    struct member *member = members[0];
    if (count > 1) {
        pthread_mutex_lock(&balancer->lock);
        member = pick(members, count, request);
    }
    member->upstream->sessions++;
    if (count > 1)
        pthread_mutex_unlock(&balancer->lock);

    size_t index = (size_t)(member - balancer->routes[route].members);
    tried->bits[index / 64] |= UINT64_C(1) << index % 64;
    return member->upstream;
}

bool balancer_has_available(const struct balancer *balancer, size_t route,
                            const struct balance_request *request)
{
    for (size_t i = 0; i < balancer->routes[route].count; i++)
        if (rank_of(&balancer->routes[route].members[i], request) <= RANK_BACKUP)
            return true;
    return false;
}
