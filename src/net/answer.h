/* What a look-up found. It depends on the set of records alone, and never on their order. */
#pragma once

#include "base/ip.h"

enum {
    ANSWER_ADDRESSES_MAX = 64
};

/* A zeroed answer is empty. */
struct answer {
    const char *failure; /* static; NULL when there are addresses */
    int open_family;     /* a family of which nothing was learnt, or AF_UNSPEC */
    bool has_records;    /* even if none of them was fit to be kept */
    unsigned ttl_s;      /* the shortest of all records; 0 from the hosts file */
    unsigned count;
    union ip addresses[ANSWER_ADDRESSES_MAX + 1]; /* sorted; the last is room for answer_add */
};

/*
 * Of too many addresses the lowest are kept, and each family has a right to half of the places.
 * Doubles, wildcards and group addresses are left out.
 */
void answer_add(struct answer *answer, union ip ip, unsigned ttl_s);
