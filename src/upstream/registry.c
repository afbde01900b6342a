#include "upstream/registry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct upstream_list {
    /* Both are tsearch trees of struct upstream_key, each inside its upstream. */
    void *configured;
    void *removed;
    size_t configured_count;
    size_t count;
    struct member *members;
};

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

/* A search with no scope finds the address in any. */
static int compare_keys(const void *left, const void *right)
{
    const struct upstream_key *a = left;
    const struct upstream_key *b = right;
    int order = strcmp(a->address, b->address);

    return order || !a->scope ? order : strcmp(a->scope, b->scope);
}

static struct upstream *find(void *const *tree, struct upstream_key key)
{
    struct upstream_key **found = tfind(&key, tree, compare_keys);

    return found ? CONTAINER_OF(*found, struct upstream, key) : NULL;
}

static struct upstream_key key_of(const struct route_config *route,
                                  const struct upstream_config *config)
{
    return (struct upstream_key){config->address.text, route_config_scope(route)};
}

struct upstream *registry_find(const struct registry *registry, struct upstream_key key)
{
    lock(registry);
    struct upstream *upstream = find(&registry->list.configured, key);
    unlock(registry);
    return upstream;
}

static struct member member_of(struct upstream *upstream, const struct upstream_config *config)
{
    return (struct member){.upstream = upstream,
                           .weight = config->weight,
                           .max_sessions = config->max_sessions,
                           .backup = config->backup};
}

/* Takes over the member's reference, for which there is room. Returns false when out of memory. */
static bool insert(struct registry *registry, void **tree, struct member member)
{
    if (!member.upstream->queue)
        member.upstream->queue = client_queue_hold(registry->queue);
    registry->list.members[registry->list.count++] = member;
    return tsearch(&member.upstream->key, tree, compare_keys);
}

/* Whether an upstream that was removed earlier can have no more sessions. */
typedef bool is_gone_fn(const struct registry *registry, const struct upstream *upstream);

static bool is_gone_at_reload(const struct registry *registry, const struct upstream *upstream)
{
    return upstream->sessions == 0 && !(registry->srv && registry->srv->is_pending);
}

/* A group that still has it holds a reference, as a session does. */
static bool is_gone_at_update(const struct registry *registry, const struct upstream *upstream)
{
    return upstream->references == 1 && !registry->srv->has_adopted;
}

/* Nothing has checked it while it was removed. */
static void forget_verdicts(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    for (unsigned i = 0; i < upstream->host_count; i++)
        upstream->hosts[i].has_verdict = false;
    pthread_mutex_unlock(&upstream->lock);
    upstream_inherit_hosts(upstream, &(struct host){0}, 0); /* which counts the hosts again */
}

/* An upstream that comes back has its sessions, but is enabled and checked like a new one. */
static struct upstream *take_over(const struct registry *previous, struct upstream_key key)
{
    struct upstream *upstream = find(&previous->list.configured, key);

    if (upstream || !(upstream = find(&previous->list.removed, key)))
        return upstream;
    /* Its addresses may be of any age. */
    if (previous->srv && is_gone_at_update(previous, upstream))
        return NULL;
    upstream->disabled = false;
    if (upstream->removed)
        forget_verdicts(upstream);
    return upstream;
}

/* An address stays disabled when its route is renamed, or gets upstreams of its own. */
static struct upstream *create(const char *endpoint_name, const char *scope,
                               const struct address *address, const struct registry *previous)
{
    struct upstream *upstream = upstream_create(endpoint_name, scope, address);
    const struct upstream *namesake =
        find(&previous->list.configured, (struct upstream_key){address->text, NULL});

    if (upstream && namesake)
        upstream->disabled = namesake->disabled;
    return upstream;
}

static bool add(struct registry *registry, const struct endpoint_config *endpoint, size_t route,
                const struct upstream_config *config, const struct registry *previous)
{
    struct upstream_list *list = &registry->list;
    struct upstream_key key = key_of(&endpoint->routes[route], config);

    if (find(&list->configured, key))
        return true;
    struct upstream *upstream = take_over(previous, key);
    upstream = upstream ? upstream_hold(upstream)
                        : create(endpoint->name, key.scope, &config->address, previous);
    struct member member = member_of(upstream, config);
    member.route = (unsigned)route;
    list->configured_count += upstream != NULL;
    return upstream && insert(registry, &list->configured, member);
}

/* One that is only now being removed may still get a session. */
static bool keep_removed(struct registry *registry, const struct registry *previous,
                         is_gone_fn *is_gone)
{
    for (size_t i = 0; i < previous->list.count; i++) {
        struct member member = previous->list.members[i];
        if ((i >= previous->list.configured_count && is_gone(previous, member.upstream)) ||
            find(&registry->list.configured, member.upstream->key))
            continue;
        upstream_hold(member.upstream);
        if (!insert(registry, &registry->list.removed, member))
            return false;
    }
    return true;
}

/* Fills an empty list. Returns false when out of memory. */
static bool fill(struct registry *registry, const struct endpoint_config *config,
                 const struct registry *previous, is_gone_fn *is_gone)
{
    struct expanded_route route;
    size_t room = 1 + previous->list.count;

    for (size_t r = 0; r < config->route_count; r++) {
        srv_table_expand(registry_srv_table(registry), &config->routes[r], &route);
        room += route.count;
    }
    bool whole = (registry->list.members = reallocarray(NULL, room, sizeof(struct member)));
    for (size_t r = 0; r < config->route_count && whole; r++) {
        srv_table_expand(registry_srv_table(registry), &config->routes[r], &route);
        for (size_t i = 0; i < route.count && whole; i++)
            whole = add(registry, config, r, &route.upstreams[i], previous);
        if (route.cut)
            log_line_limited(&route.cut->placeholder->log_limit, LOG_LEVEL_WARNING,
                             "endpoint \"%s\": srv %s has too many targets; a forward uses at most "
                             "%d upstreams",
                             config->name, route.cut->placeholder->address.text, BOUND_UPSTREAMS);
    }
    return whole && keep_removed(registry, previous, is_gone);
}

static void keep_address(void *address)
{
    (void)address;
}

static void clear(struct upstream_list *list)
{
    tdestroy(list->configured, keep_address);
    tdestroy(list->removed, keep_address);
    for (size_t i = 0; i < list->count; i++)
        upstream_release(list->members[i].upstream);
    free(list->members);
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
        fill(registry, config, previous, is_gone_at_reload))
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

static struct upstream *add_removed(struct registry *registry, const char *endpoint_name,
                                    struct upstream_key key)
{
    struct upstream_list *list = &registry->list;
    struct member *members = reallocarray(list->members, list->count + 1, sizeof *members);
    struct upstream *upstream = NULL;
    struct address parsed;
    const char *why;

    if (!members)
        return NULL;
    list->members = members;
    if (address_parse(key.address, &parsed, &why) < 0)
        return NULL;
    if (strcmp(parsed.text, key.address) == 0 && parsed.kind != ADDRESS_ANY &&
        parsed.kind != ADDRESS_SYSTEMD)
        upstream = upstream_create(endpoint_name, key.scope, &parsed);
    address_clear(&parsed);
    return upstream && insert(registry, &list->removed,
                              (struct member){.upstream = upstream, .weight = 1})
               ? upstream
               : NULL;
}

struct upstream *registry_adopt(struct registry *registry, const char *endpoint_name,
                                struct upstream_key key)
{
    lock(registry);
    struct upstream *upstream = find(&registry->list.configured, key);
    if (!upstream && !(upstream = find(&registry->list.removed, key)))
        upstream = add_removed(registry, endpoint_name, key);
    if (registry->srv)
        registry->srv->has_adopted = true;
    unlock(registry);
    return upstream;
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
    clear(&registry->list);
    client_queue_release(registry->queue);
    free(registry);
}

/* One whose route is gone keeps its setting. One that only has another scope now is not lost. */
static bool closes_on_loss(const struct upstream_list *list, const struct endpoint_config *config,
                           const struct upstream *upstream)
{
    const char *scope = upstream->key.scope;
    const struct route_config *route = *scope ? config_find_route(config, scope) : NULL;
    bool keeps_scope = route && route->has_own_upstreams;

    if (upstream->removed && !keeps_scope &&
        find(&list->configured, (struct upstream_key){upstream->key.address, NULL}))
        return false;
    if (*scope && !route)
        return upstream->on_loss;
    return (route ? route->settings : &config->settings)->on_down == CONFIG_ON_DOWN_CLOSE;
}

static void mark_upstreams(const struct upstream_list *list, size_t count,
                           const struct endpoint_config *config, struct task *on_loss)
{
    for (size_t i = 0; i < count; i++) {
        struct upstream *upstream = list->members[i].upstream;

        upstream->removed = i >= list->configured_count;
        upstream->on_loss = closes_on_loss(list, config, upstream) ? on_loss : NULL;
    }
}

void registry_commit(struct registry *registry, const struct endpoint_config *config,
                     struct task *on_loss)
{
    lock(registry);
    if (registry->srv) {
        registry->srv->on_loss = on_loss;
        registry->srv->has_adopted = false;
    }
    mark_upstreams(&registry->list, registry->list.count, config, on_loss);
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
        members[i] = member_of(registry_find(registry, key_of(config, &route.upstreams[i])),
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
    struct registry next = {.queue = registry->queue, .srv = srv};
    unsigned version = srv_table_version(srv->table);

    if (version == srv->version)
        return true;
    lock(registry);
    bool whole = fill(&next, srv->config, registry, is_gone_at_update);
    struct upstream_list unused = whole ? registry->list : next.list;
    if (whole) {
        registry->list = next.list;
        srv->version = version;
        srv->is_pending = true;
    }
    unlock(registry);
    clear(&unused);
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
    mark_upstreams(&registry->list, registry->list.configured_count, srv->config, srv->on_loss);
    unlock(registry);
    for (size_t i = 0; i < srv->config->route_count; i++)
        if (srv->groups[i] && !set_members(registry, &srv->config->routes[i], srv->groups[i]))
            return false;
    srv->is_pending = false;
    lock(registry);
    mark_upstreams(&registry->list, registry->list.count, srv->config, srv->on_loss);
    unlock(registry);
    client_queue_serve(registry->queue);
    if (srv->on_loss && registry_closes_sessions(registry))
        srv->on_loss->run(srv->on_loss);
    return true;
}
