/*
 * The SRV records of one name, and their look-up. It belongs to its endpoint's name, so the last
 * good answer and an open query outlive a reload. Any thread may release it, and the rest is for
 * lane 0.
 */
#pragma once

#include "config/reader/schema.h"
#include "runtime/timer.h"
#include "upstream/upstream.h"

enum {
    SRV_MEMBERS_MAX = BOUND_UPSTREAMS + 1 /* the last only shows that there are too many */
};

struct srv_member {
    struct srv_record record;
    struct address address; /* "target:port"; its name is absolute */
};

struct srv {
    atomic_uint references;
    /*
     * It has the name of the records, and never an address. In a group that would be empty, it
     * makes when_all_down apply.
     */
    struct upstream *placeholder;
    struct srv_member *members; /* by priority, and then the heaviest first */
    unsigned member_count;
    unsigned version; /* of the members; 0 before the first answer */

    unsigned users;
    bool is_awaited;     /* it has had no answer, nor a failure since srv_start */
    unsigned failures;   /* in a row */
    const char *failure; /* the last of them */
    struct lane *lane;
    struct resolver *resolver;
    struct task *changed;
    struct query query;
    struct timer timer; /* armed while it has users and the query is not open */
};

/* Returns NULL when out of memory. */
struct srv *srv_create(const char *endpoint_name, const struct address *name);
struct srv *srv_hold(struct srv *srv);
void srv_release(struct srv *srv);

/* Takes these as its answer, in any order. Returns NULL, or a static cause with no change. */
const char *srv_set_records(struct srv *srv, const struct srv_record *records, unsigned count);

/* The look-up draws on `share`, and stops with its last user. The resolver must outlast it. */
void srv_add_user(struct srv *srv, struct lane *lane, struct resolver *resolver,
                  struct share *share);
void srv_remove_user(struct srv *srv);

/*
 * Asks in the next turn, unless a query is open. `changed` runs when the members change, and when
 * it ceases to be awaited. It must not call the resolver. An earlier `changed` is forgotten.
 */
void srv_start(struct srv *srv, struct task *changed);
