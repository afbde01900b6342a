/*
 * One upstream at run time: its addresses and their health. It is counted, is for any thread, and
 * lives on through reloads for as long as its endpoint has the same address written.
 */
#pragma once

#include "net/dns/resolver.h"
#include "net/failure.h"
#include "upstream/settings.h"

#include <pthread.h>

struct task;

/* One address. Its port is the first of the upstream's range. */
struct host {
    union ip ip;
    bool down;
    bool has_verdict; /* a check of it has ended */
    bool disabled;
    unsigned failed_checks; /* in a row */
    uint64_t lost_ms;       /* when they reached `fall`, or 0 */
    unsigned streak;        /* checks in a row that disagreed with `down` */
    uint64_t retry_ms;      /* while down and not checked: when a session may try it */
};

/* What tells the upstreams of an endpoint apart. */
struct upstream_key {
    const char *address; /* as it is written */
    const char *scope;   /* the route that it belongs to alone, or "" */
};

struct upstream {
    atomic_uint references;
    struct upstream_key key;
    struct address address;
    struct check *check;   /* for lane 0, while a monitor has it checked */
    bool checks_ended;     /* for lane 0: its verdicts are from a check that is no more */
    struct lookup *lookup; /* for lane 0, while a monitor has it looked up */

    struct client_queue *queue; /* counted; NULL until a registry has the upstream */
    /* With on_down = "close": runs, on lane 0, when sessions have lost their address. */
    _Atomic(struct task *) on_loss;
    atomic_bool removed; /* from the configuration in force */
    atomic_bool disabled;
    atomic_uint sessions; /* those that are connecting too */
    atomic_uint_fast64_t opened;
    atomic_uint_fast64_t failures;

    /* What choosing needs to know of the hosts, readable without the lock. */
    atomic_uint host_count;
    atomic_uint hosts_enabled; /* the next three count only these */
    atomic_uint hosts_up;
    atomic_uint hosts_passed;  /* up, and not merely for want of a verdict */
    atomic_uint hosts_awaited; /* without a verdict */
    atomic_uint_fast64_t up_since_ms;
    atomic_uint_fast64_t retry_ms;
    atomic_uint epoch; /* moves on whenever a host comes, goes or changes state; never 0 */

    pthread_mutex_t lock;
    struct host *hosts;
    char *check_failure; /* why the last check failed, until that address passes one */
    union ip failed_host;
    char *reason; /* why an address last went down, or its name last failed to resolve */
    unsigned turn;
    struct log_limit log_limit;
    char endpoint_name[]; /* for the log */
};

/* What a session brings to the choice of an upstream, and of its addresses. */
struct balance_request {
    const struct group_settings *settings;
    const union ip *client;
    uint16_t port_offset;
    bool udp;
    uint64_t now_ms;
};

/* Returns NULL when out of memory. */
struct upstream *upstream_create(const char *endpoint_name, const char *scope,
                                 const struct address *address);
struct upstream *upstream_hold(struct upstream *upstream);
void upstream_release(struct upstream *upstream);

/* A session begins and ends its use of the upstream. It holds a reference meanwhile. */
void upstream_enter(struct upstream *upstream);
bool upstream_enter_below(struct upstream *upstream, unsigned max); /* 0 is no cap */
void upstream_leave(struct upstream *upstream);                     /* takes NULL */

/* Whether it is enabled, and either up or due to be tried again. */
bool upstream_is_available(const struct upstream *upstream, const struct group_settings *settings,
                           uint64_t now_ms);

/* Whether on_down = "close" ends a session that began to use the address at that time. */
bool upstream_has_lost(struct upstream *upstream, const union ip *ip, uint64_t since_ms);

/* A copy of why its last check failed, or NULL. It may hold any bytes. */
char *upstream_check_failure(struct upstream *upstream);

/* The same for why it has no address, or one that is down. NULL while all is well. */
char *upstream_reason(struct upstream *upstream);

/* For a failed look-up, and for the reason that another process had. Takes NULL. */
void upstream_set_reason(struct upstream *upstream, const char *reason);

/* With the lock held: this session may try a host that is down, and others must wait again. */
void upstream_begin_trial(struct upstream *upstream, struct host *host,
                          const struct balance_request *request);

/* Copies the hosts, and returns how many. */
unsigned upstream_hosts(struct upstream *upstream, struct host hosts[ANSWER_ADDRESSES_MAX]);

/* Whether it still has the address, and that is up. */
bool upstream_host_is_up(struct upstream *upstream, const union ip *ip);

/* What a session or a check found at an address. Only the server's own failures are counted. */
void upstream_note_attempt(struct upstream *upstream, const struct balance_request *request,
                           const union ip *ip, struct failure failure);
void upstream_note_check(struct upstream *upstream, const struct group_settings *settings,
                         const union ip *ip, struct failure failure, uint64_t now_ms);

/* For when its checks begin anew: what earlier ones found may no longer hold. */
void upstream_forget_verdicts(struct upstream *upstream);

/* Replaces the hosts; those that stay keep their state. Returns whether anything changed. */
bool upstream_set_hosts(struct upstream *upstream, const union ip *addresses, unsigned count);

/* Takes the state of these hosts from another process, and the hosts too if it has none. */
void upstream_inherit_hosts(struct upstream *upstream, const struct host *hosts, unsigned count);

void upstream_set_disabled(struct upstream *upstream, bool disabled);

/* For one address of a name. A port of 0 stands for any. Returns whether it has the address. */
bool upstream_set_host_disabled(struct upstream *upstream, const union ip *ip, bool disabled);

/* "up", "down", "checking", "disabled" or "unresolved". */
const char *upstream_state(const struct upstream *upstream, bool is_checked);
