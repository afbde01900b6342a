/* What a look-up found. It depends on the set of records alone, and never on their order. */
#pragma once

#include "base/ip.h"

enum {
    ANSWER_ADDRESSES_MAX = 64,
    ANSWER_RETRY_DOUBLINGS = 3,
    FAMILY_SRV = AF_MAX, /* in place of an address family, asks for SRV records */
    SRV_TARGET_BYTES = 254,
};

struct srv_record {
    uint16_t priority;
    uint16_t weight;
    uint16_t port;
    char target[SRV_TARGET_BYTES]; /* unchecked, with no dot at its end; empty for "." */
};

/* A zeroed answer is empty. */
struct answer {
    const char *failure;         /* static; NULL when there are addresses or SRV records */
    int open_family;             /* a family of which nothing was learnt, or AF_UNSPEC */
    bool has_records;            /* even if none of them was fit to be kept */
    unsigned ttl_s;              /* the shortest of all records; 0 from the hosts file */
    struct srv_record *services; /* from malloc; these alone are in the order of the reply */
    unsigned service_count;
    unsigned count;
    union ip addresses[ANSWER_ADDRESSES_MAX + 1]; /* sorted; the last is room for answer_add */
};

/*
 * Of too many addresses the lowest are kept, and each family has a right to half of the places.
 * Doubles, wildcards and group addresses are left out.
 */
void answer_add(struct answer *answer, union ip ip, unsigned ttl_s);

/* Returns false when out of memory. */
bool answer_add_service(struct answer *answer, const struct srv_record *record, unsigned ttl_s);

/* The seconds until a name is asked for again: after records, and after failures in a row. */
unsigned answer_refresh_s(const struct answer *answer);
unsigned answer_retry_s(unsigned failures);
