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
    return strcmp(address, (*(struct seat *const *)element)->config->address.text);
}

static int compare_seats(const void *left, const void *right)
{
    const struct seat *a = *(struct seat *const *)left;
    const struct seat *b = *(struct seat *const *)right;
    int order = compare_with_address(a->config->address.text, right);

    return order ? order : (a > b) - (a < b);
}

struct upstream *balancer_find(const struct balancer *balancer, const char *address)
{
    struct seat **found = balancer ? bsearch(address, balancer->by_address, balancer->seat_count,
                                             sizeof(struct seat *), compare_with_address)
                                   : NULL;

    return found ? (*found)->upstream : NULL;
}

static void lay_out(struct balancer *balancer, const struct endpoint_config *config)
{
    size_t count = 0;

    for (size_t r = 0; r < config->route_count; r++) {
        const struct route_config *route = &config->routes[r];
        balancer->routes[r] = (struct route){&balancer->seats[count], route->upstream_count};
        for (size_t i = 0; i < route->upstream_count; i++, count++) {
            balancer->seats[count].config = &route->upstreams[i];
            balancer->by_address[count] = &balancer->seats[count];
        }
    }
    qsort(balancer->by_address, count, sizeof(struct seat *), compare_seats);
}

static bool fill_seats(struct balancer *balancer, struct endpoint_config *config,
                       const struct balancer *previous)
{
    struct upstream *upstream = NULL;

    for (size_t i = 0; i < balancer->seat_count; i++) {
        struct seat *seat = balancer->by_address[i];
        const struct address *address = &seat->config->address;

        if (!upstream || strcmp(upstream->address->text, address->text) != 0) {
            upstream = balancer_find(previous, address->text);
            upstream = upstream ? upstream_hold(upstream) : upstream_create(config, address);
            if (!upstream)
                return false;
            seat->is_first = true;
        }
        seat->upstream = upstream;
    }
    return true;
}

struct balancer *balancer_create(struct endpoint_config *config, const struct balancer *previous)
{
    size_t count = 0;

    for (size_t r = 0; r < config->route_count; r++)
        count += config->routes[r].upstream_count;
    struct balancer *balancer =
        calloc(1, sizeof *balancer + count * (sizeof(struct seat) + sizeof(struct seat *)) +
                      config->route_count * sizeof(struct route));
    if (!balancer)
        return NULL;

    pthread_mutex_init(&balancer->lock, NULL);
    balancer->seat_count = count;
    balancer->by_address = (struct seat **)(balancer->seats + count);
    balancer->routes = (struct route *)(balancer->by_address + count);
    lay_out(balancer, config);
    if (fill_seats(balancer, config, previous))
        return balancer;
    balancer_destroy(balancer);
    return NULL;
}

void balancer_destroy(struct balancer *balancer)
{
    if (!balancer)
        return;
    for (size_t i = 0; i < balancer->seat_count; i++)
        if (balancer->seats[i].is_first)
            upstream_release(balancer->seats[i].upstream);
    pthread_mutex_destroy(&balancer->lock);
    free(balancer);
}

static enum rank rank_of(const struct seat *seat, const struct visit *visit)
{
    if (seat->upstream->disabled || seat->upstream->host_count == 0)
        return RANK_NONE;
    if (upstream_is_promising(seat->upstream, visit))
        return seat->config->backup ? RANK_BACKUP : RANK_PRIMARY;
    return seat->config->backup ? RANK_BACKUP_DOWN : RANK_PRIMARY_DOWN;
}

/* Writes the seats of the best rank that are not yet tried, and returns how many. */
static size_t shortlist(const struct route *route, const struct visit *visit,
                        const struct tried *tried, struct seat **seats)
{
    enum rank best = RANK_BACKUP_DOWN;
    size_t count = 0;

    for (size_t i = 0; i < route->count; i++) {
        enum rank rank =
            tried->bits[i / 64] >> i % 64 & 1 ? RANK_NONE : rank_of(&route->seats[i], visit);
        if (rank < best) {
            best = rank;
            count = 0;
        }
        if (rank == best)
            seats[count++] = &route->seats[i];
    }
    return count;
}

/*
 * The highest wins. For source-hash this is rendezvous hashing: a client's score for an upstream
 * does not depend on the others, so only the clients of one that is lost have to move.
 */
static double score_of(const struct seat *seat, const struct visit *visit)
{
    double weight = seat->config->weight;

    if (visit->config->balance == CONFIG_BALANCE_LEAST_SESSIONS)
        return -(double)seat->upstream->sessions / weight;
    if (visit->config->balance == CONFIG_BALANCE_ROUND_ROBIN)
        return 0;
    return log(((double)(upstream_hash(seat->upstream, visit->client) >> 12) + 0.5) / 0x1p52) /
           weight;
}

/* Equal scores take turns: each seat earns its weight, and the chosen one pays for all. */
static struct seat *pick(struct seat *const *seats, size_t count, const struct visit *visit)
{
    struct seat *best = seats[0];
    double scores[BOUND_UPSTREAMS];
    double top = -HUGE_VAL;
    long earned = 0;

    for (size_t i = 0; i < count; i++) {
        scores[i] = score_of(seats[i], visit);
        top = scores[i] > top ? scores[i] : top;
    }
    for (size_t i = 0; i < count; i++) {
        if (scores[i] < top)
            continue;
        seats[i]->credit += seats[i]->config->weight;
        if (earned == 0 || seats[i]->credit > best->credit)
            best = seats[i];
        earned += seats[i]->config->weight;
    }
    best->credit -= earned;
    return best;
}

struct upstream *balancer_choose(struct balancer *balancer, size_t route, const struct visit *visit,
                                 struct tried *tried)
{
    struct seat *seats[BOUND_UPSTREAMS];
    size_t count = shortlist(&balancer->routes[route], visit, tried, seats);
    if (count == 0)
        return NULL;

    struct seat *seat = seats[0];
    if (count > 1) {
        pthread_mutex_lock(&balancer->lock);
        seat = pick(seats, count, visit);
    }
    seat->upstream->sessions++;
    if (count > 1)
        pthread_mutex_unlock(&balancer->lock);

    size_t index = (size_t)(seat - balancer->routes[route].seats);
    tried->bits[index / 64] |= UINT64_C(1) << index % 64;
    return seat->upstream;
}

bool balancer_has_promising(const struct balancer *balancer, size_t route,
                            const struct visit *visit)
{
    for (size_t i = 0; i < balancer->routes[route].count; i++)
        if (rank_of(&balancer->routes[route].seats[i], visit) <= RANK_BACKUP)
            return true;
    return false;
}
