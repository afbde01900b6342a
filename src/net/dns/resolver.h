/*
 * Looks names up as the machine's other programs do, on one lane, without ever waiting. A bounded
 * number of queries are with the servers at a time, and the shares of the others take turns.
 */
#pragma once

#include "net/dns/answer.h"
#include "net/quota.h"
#include "runtime/lane.h"

struct resolver;

/* The owner sets the first four fields, and zeroes the rest. It may be asked again and again. */
struct query {
    const char *name;
    int family; /* may be AF_UNSPEC or FAMILY_SRV */
    struct share *share;
    /*
     * If one family is slow, the other is reported ahead, with the query still open. It must not
     * call the resolver.
     */
    void (*answered)(struct query *query, const struct answer *answer);

    bool is_open;
    bool was_answered;
    unsigned step;             /* of the search */
    unsigned found_step;       /* the step that gave the last records */
    unsigned found_generation; /* of the settings then; 0 once a server has denied the records */
    const char *failure;       /* of an earlier step */
    struct list link;          /* while it waits for its turn */
    struct exchange *exchange; /* while it waits for the servers */
};

/* Counted. Returns NULL when out of memory. */
struct resolver *resolver_create(struct lane *lane);
struct resolver *resolver_hold(struct resolver *resolver);
void resolver_release(struct resolver *resolver); /* the last needs all queries closed */

/*
 * With no servers it uses the system's. Reads the system's files at once. If anything has changed,
 * open queries start again, and may be answered before this returns.
 */
void resolver_configure(struct resolver *resolver, const union ip *servers, size_t count);

/* For a query that is not open. The answer may come before this returns. */
void resolver_ask(struct resolver *resolver, struct query *query);

/* No answer follows. Takes a query that is not open. */
void resolver_cancel(struct query *query);
