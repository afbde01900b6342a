#include "net/quota.h"

#include <stdlib.h>

enum {
    HELD_PER_FREE = 15,
    LAST_PART = 32,
};

struct share *share_create(struct quotas *quotas)
{
    struct share *share = malloc(sizeof *share);

    if (share) {
        *share = (struct share){.references = 1, .quotas = quotas};
        fair_owner_init(&share->jobs);
        fair_owner_init(&share->queries);
    }
    return share;
}

struct share *share_hold(struct share *share)
{
    share->references++;
    return share;
}

void share_release(struct share *share)
{
    if (share && --share->references == 0)
        free(share);
}

bool share_is_fair(const struct share *share, int64_t held, int64_t left, int64_t capacity)
{
    bool is_last_part = left * LAST_PART < capacity;

    return held < left * (is_last_part ? 1 : HELD_PER_FREE) || share == share->quotas->sole;
}

static bool take_within(struct share *share, enum resource resource, long count, long capacity)
{
    struct quota *quota = &share->quotas->of[resource];
    long used = quota->used;

    do {
        if (used + count > capacity ||
            !share_is_fair(share, share->held[resource], capacity - used, quota->capacity))
            return false;
    } while (!atomic_compare_exchange_weak(&quota->used, &used, used + count));
    share->held[resource] += count;
    return true;
}

bool share_take(struct share *share, enum resource resource, long count)
{
    return count == 0 || take_within(share, resource, count, share->quotas->of[resource].capacity);
}

bool share_take_reserved(struct share *share, enum resource resource)
{
    return take_within(share, resource, 1, share->quotas->of[resource].capacity + QUOTA_RESERVE);
}

void share_give(struct share *share, enum resource resource, long count)
{
    share->held[resource] -= count;
    quota_charge(share->quotas, resource, -count);
}
