#include "upstream/registry.h"

#include "upstream/upstream_list.h"

#include <stdlib.h>
#include <sys/param.h>

/* What it takes to follow SRV records. */
struct srv_state {
    pthread_mutex_t lock; /* for the list and `has_adopted`; taken before that of a group */
    bool has_adopted;
    const struct endpoint_config *config;
    struct srv_table *table;
    unsigned version; /* of the table, as the list has it */
    bool is_pending;  /* the groups are behind the list */
    struct task *on_loss;
    struct upstream_group *groups[]; /* by route; NULL for one that has no `srv` */
};

struct registry {
    struct upstream_list list;
    struct client_queue *queue;
    struct srv_state *srv; /* without it the list is immutable once it is in use */
};

static void lock(const struct registry *registry)
{
    if (registry->srv)
        pthread_mutex_lock(&registry->srv->lock);
}

static void unlock(const struct registry *registry)
{
    if (registry->srv)
        pthread_mutex_unlock(&registry->srv->lock);
}

struct upstream *registry_find(const struct registry *registry, struct upstream_key key)
{
    lock(registry);
    struct upstream *upstream = upstream_list_find(&registry->list, key);
    unlock(registry);
    return upstream;
}

/* Returns false when out of memory. */
static bool create_srv_state(struct registry *registry, const struct endpoint_config *config,
                             const struct registry *previous)
{
    struct srv_table *table;

    if (!srv_table_create(config, registry_srv_table(previous), &table))
        return false;
    if (!table)
        return true;
    registry->srv =
        calloc(1, sizeof *registry->srv + config->route_count * sizeof(struct upstream_group *));
    if (!registry->srv) {
        srv_table_destroy(table);
        return false;
    }
    *registry->srv = (struct srv_state){.lock = PTHREAD_MUTEX_INITIALIZER,
                                        .config = config,
                                        .table = table,
                                        .version = srv_table_version(table)};
    return true;
}

/* A group that still has an upstream holds a reference, as a session does. */
static enum list_expiry expiry_by_references(const struct registry *registry)
{
    return registry->srv && !registry->srv->has_adopted ? EXPIRY_UNREFERENCED : EXPIRY_NEVER;
}

/* Returns false when out of memory. */
static bool fill(struct upstream_list *list, const struct registry *registry,
                 const struct endpoint_config *config, const struct registry *previous,
                 enum list_expiry forget)
{
    return upstream_list_fill(list, &(struct list_change){
                                        .config = config,
                                        .srvs = registry_srv_table(registry),
                                        .queue = registry->queue,
                                        .previous = &previous->list,
                                        .forget = forget,
                                        .renew = expiry_by_references(previous),
                                    });
}

struct registry *registry_create(const struct endpoint_config *config,
                                 const struct registry *previous)
{
    static const struct registry empty;
    struct registry *registry = calloc(1, sizeof *registry);

    if (!registry)
        return NULL;
    registry->queue = previous ? client_queue_hold(previous->queue) : client_queue_create();
    previous = previous ? previous : &empty;
    if (registry->queue && create_srv_state(registry, config, previous) &&
        fill(&registry->list, registry, config, previous,
             previous->srv && previous->srv->is_pending ? EXPIRY_NEVER : EXPIRY_IDLE))
        return registry;
    registry_destroy(registry);
    return NULL;
}

struct registry *registry_snapshot(const struct registry *registry)
{
    struct registry *copy = calloc(1, sizeof *copy);

    if (!copy)
        return NULL;
    lock(registry);
    const struct upstream_list *list = &registry->list;
    struct member *members = reallocarray(NULL, list->count + 1, sizeof *members);
    copy->list = (struct upstream_list){
        .configured_count = list->configured_count, .count = list->count, .members = members};
    for (size_t i = 0; members && i < list->count; i++) {
        members[i] = list->members[i];
        upstream_hold(members[i].upstream);
    }
    unlock(registry);
    if (members)
        return copy;
    free(copy);
    return NULL;
}

struct upstream *registry_adopt(struct registry *registry, const char *endpoint_name,
                                struct upstream_key key)
{
    lock(registry);
    struct upstream *upstream =
        upstream_list_adopt(&registry->list, registry->queue, endpoint_name, key);
    if (registry->srv)
        registry->srv->has_adopted = true;
    unlock(registry);
    return upstream;
}

bool registry_spread_disabled(struct registry *registry)
{
    return upstream_list_spread_disabled(&registry->list);
}

void registry_destroy(struct registry *registry)
{
    if (!registry)
        return;
    if (registry->srv) {
        for (size_t i = 0; i < registry->srv->config->route_count; i++)
            group_release(registry->srv->groups[i]);
        srv_table_destroy(registry->srv->table);
        pthread_mutex_destroy(&registry->srv->lock);
        free(registry->srv);
    }
    upstream_list_clear(&registry->list);
    client_queue_release(registry->queue);
    free(registry);
}

void registry_commit(struct registry *registry, const struct endpoint_config *config,
                     struct task *on_loss)
{
    lock(registry);
    if (registry->srv) {
        registry->srv->on_loss = on_loss;
        registry->srv->has_adopted = false;
    }
    upstream_list_mark(&registry->list, registry->list.count, config, on_loss);
    unlock(registry);
}

bool registry_closes_sessions(const struct registry *registry)
{
    for (size_t i = 0; i < registry->list.count; i++)
        if (registry->list.members[i].upstream->on_loss)
            return true;
    return false;
}

struct client_queue *registry_queue(const struct registry *registry)
{
    return registry->queue;
}

size_t registry_count(const struct registry *registry)
{
    return registry->list.configured_count;
}

size_t registry_count_with_removed(const struct registry *registry)
{
    return registry->list.count;
}

struct member registry_get(const struct registry *registry, size_t index)
{
    lock(registry);
    struct member member = registry->list.members[index];
    unlock(registry);
    return member;
}

/* The balancer knows no weight of 0. It becomes 1, and the others grow as far as a record's can. */
static void lift_zero_weights(struct member *members, size_t count)
{
    unsigned heaviest = 1;
    bool has_zero = false;

    for (size_t i = 0; i < count; i++) {
        heaviest = MAX(heaviest, members[i].weight);
        has_zero |= members[i].weight == 0;
    }
    for (size_t i = 0; i < count && has_zero; i++)
        members[i].weight = MAX(members[i].weight * (UINT16_MAX / heaviest), 1);
}

/* Returns false when out of memory. */
static bool set_members(struct registry *registry, const struct route_config *config,
                        struct upstream_group *group)
{
    struct member members[BOUND_UPSTREAMS];
    struct expanded_route route;

    srv_table_expand(registry_srv_table(registry), config, &route);
    for (size_t i = 0; i < route.count; i++)
        members[i] = upstream_list_member(
            registry_find(registry, upstream_list_key(config, &route.upstreams[i])),
            &route.upstreams[i]);
    if (route.first) {
        struct upstream_group **own =
            &registry->srv->groups[config - registry->srv->config->routes];
        *own = *own ? *own : group_hold(group);
        if (route.count == 0)
            members[route.count++] = (struct member){route.first->placeholder, .weight = 1};
        lift_zero_weights(members, route.count);
    }
    return group_set_members(group, members, route.count) == 0;
}

struct upstream_group *registry_create_group(struct registry *registry,
                                             const struct route_config *route,
                                             struct group_settings *settings)
{
    struct upstream_group *group = group_create(settings);

    if (group && set_members(registry, route, group))
        return group;
    group_release(group);
    return NULL;
}

struct srv_table *registry_srv_table(const struct registry *registry)
{
    return registry->srv ? registry->srv->table : NULL;
}

bool registry_update(struct registry *registry)
{
    struct srv_state *srv = registry->srv;
    struct upstream_list next = {0};
    unsigned version = srv_table_version(srv->table);

    if (version == srv->version)
        return true;
    lock(registry);
    bool whole = fill(&next, registry, srv->config, registry, expiry_by_references(registry));
    struct upstream_list unused = whole ? registry->list : next;
    if (whole) {
        registry->list = next;
        srv->version = version;
        srv->is_pending = true;
    }
    unlock(registry);
    upstream_list_clear(&unused);
    return whole;
}

bool registry_activate(struct registry *registry)
{
    struct srv_state *srv = registry->srv;

    if (!registry_update(registry))
        return false;
    if (!srv->is_pending)
        return true;
    /* A member that comes back must not count as removed once a session can choose it. */
    lock(registry);
    upstream_list_mark(&registry->list, registry->list.configured_count, srv->config, srv->on_loss);
    unlock(registry);
    for (size_t i = 0; i < srv->config->route_count; i++)
        if (srv->groups[i] && !set_members(registry, &srv->config->routes[i], srv->groups[i]))
            return false;
    srv->is_pending = false;
    lock(registry);
    upstream_list_mark(&registry->list, registry->list.count, srv->config, srv->on_loss);
    unlock(registry);
    client_queue_serve(registry->queue);
    if (srv->on_loss && registry_closes_sessions(registry))
        srv->on_loss->run(srv->on_loss);
    return true;
}
