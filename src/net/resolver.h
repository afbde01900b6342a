/* Looks names up through c-ares, on one lane, without ever waiting. */
#pragma once

#include "base/ip.h"
#include "runtime/lane.h"

enum {
    ANSWER_ADDRESSES_MAX = 64
};

struct resolver;

struct answer {
    const char *failure; /* static; NULL when there are addresses */
    bool is_absent;      /* the failure is the server's word that there are none */
    union ip addresses[ANSWER_ADDRESSES_MAX];
    unsigned count;
    unsigned ttl_s; /* the shortest, of aliases too; 0 from the hosts file */
};

struct query {
    void (*answered)(struct query *query, const struct answer *answer);
};

/* With no servers it uses the system's. Returns NULL with a static cause in `why`. */
struct resolver *resolver_create(struct lane *lane, const union ip *servers, size_t server_count,
                                 const char **why);

/* Open queries are never answered. Not from inside `answered`. Takes NULL. */
void resolver_destroy(struct resolver *resolver);

/* `family` may be AF_UNSPEC. The answer may come before this returns. */
void resolver_ask(struct resolver *resolver, struct query *query, const char *name, int family);
