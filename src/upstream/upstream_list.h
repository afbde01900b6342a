/*
 * The list of upstreams inside a registry: those that one configuration names, and then those that
 * were removed and may still have sessions. A change makes a new list. It takes no lock.
 */
#pragma once

#include "upstream/client_queue.h"
#include "upstream/srv_table.h"

/* Starts zeroed. */
struct upstream_list {
    /* Both are tsearch trees of struct upstream_key, each inside its upstream. */
    void *configured;
    void *removed;
    size_t configured_count;
    size_t count;
    struct member *members;
};

/* How to tell that a removed upstream can have no more sessions. */
enum list_expiry {
    EXPIRY_NEVER,
    EXPIRY_IDLE,         /* it has none now */
    EXPIRY_UNREFERENCED, /* nothing but the list holds it */
};

struct list_change {
    const struct endpoint_config *config;
    struct srv_table *srvs; /* or NULL */
    struct client_queue *queue;
    const struct upstream_list *previous;
    enum list_expiry forget; /* which removed upstreams are left out */
    enum list_expiry renew;  /* which of them start afresh if they are configured again */
};

/* Fills an empty list. Returns false when out of memory; the list must still be cleared. */
bool upstream_list_fill(struct upstream_list *list, const struct list_change *change);

void upstream_list_clear(struct upstream_list *list);

/* Among the configured upstreams. A key with a NULL scope finds the address in any. */
struct upstream *upstream_list_find(const struct upstream_list *list, struct upstream_key key);

/* See registry_adopt and registry_spread_disabled. */
struct upstream *upstream_list_adopt(struct upstream_list *list, struct client_queue *queue,
                                     const char *endpoint_name, struct upstream_key key);
bool upstream_list_spread_disabled(const struct upstream_list *list);

/* Tells the first `count` upstreams whether they are removed, and whether `on_loss` is theirs. */
void upstream_list_mark(const struct upstream_list *list, size_t count,
                        const struct endpoint_config *config, struct task *on_loss);

static inline struct upstream_key upstream_list_key(const struct route_config *route,
                                                    const struct upstream_config *config)
{
    return (struct upstream_key){config->address.text, route_config_scope(route)};
}

static inline struct member upstream_list_member(struct upstream *upstream,
                                                 const struct upstream_config *config)
{
    return (struct member){.upstream = upstream,
                           .weight = config->weight,
                           .max_sessions = config->max_sessions,
                           .backup = config->backup};
}
