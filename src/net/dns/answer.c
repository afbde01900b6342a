#include "net/dns/answer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    TTL_NONE_S = 5, /* as from the hosts file */
    TTL_MAX_S = 3600,
};

/* The family that has more than half of the places is the one that holds the middle place. */
static void drop_one(struct answer *answer)
{
    union ip *last = &answer->addresses[ANSWER_ADDRESSES_MAX / 2];
    union ip *end = &answer->addresses[--answer->count];

    while (last < end && last[1].sa.sa_family == last->sa.sa_family)
        last++;
    memmove(last, last + 1, (size_t)(end - last) * sizeof *last);
}

static void note_record(struct answer *answer, unsigned ttl_s)
{
    answer->ttl_s = answer->has_records ? MIN(answer->ttl_s, ttl_s) : ttl_s;
    answer->has_records = true;
}

bool answer_add_service(struct answer *answer, const struct srv_record *record, unsigned ttl_s)
{
    unsigned count = answer->service_count;

    if (powerof2(count)) {
        struct srv_record *grown = reallocarray(answer->services, MAX(2 * count, 1), sizeof *grown);
        if (!grown)
            return false;
        answer->services = grown;
    }
    answer->services[answer->service_count++] = *record;
    note_record(answer, ttl_s);
    return true;
}

void answer_add(struct answer *answer, union ip ip, unsigned ttl_s)
{
    union ip *place = answer->addresses;
    union ip *end = place + answer->count;

    note_record(answer, ttl_s);
    ip_unmap(&ip);
    /* Blocklists answer with a wildcard, which would reach this very machine. */
    if (ip_is_wildcard(&ip) || ip_is_group(&ip))
        return;

    while (place < end && ip_compare_hosts(place, &ip) < 0)
        place++;
    if (place < end && ip_same_host(place, &ip))
        return;
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = ip;
    if (++answer->count > ANSWER_ADDRESSES_MAX)
        drop_one(answer);
}

unsigned answer_refresh_s(const struct answer *answer)
{
    return answer->ttl_s == 0 ? TTL_NONE_S : MIN(answer->ttl_s, TTL_MAX_S);
}

unsigned answer_retry_s(unsigned failures)
{
    return 1U << MIN(failures - 1, ANSWER_RETRY_DOUBLINGS);
}
