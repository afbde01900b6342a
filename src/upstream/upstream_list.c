#include "upstream/upstream_list.h"

#include "base/macros.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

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

static struct upstream *find_namesake(void *const *tree, const struct upstream *upstream)
{
    return find(tree, (struct upstream_key){upstream->key.address, NULL});
}

static void keep_key(void *key)
{
    (void)key;
}

struct upstream *upstream_list_find(const struct upstream_list *list, struct upstream_key key)
{
    return find(&list->configured, key);
}

/* Takes over the member's reference, for which there is room. Returns false when out of memory. */
static bool insert(struct upstream_list *list, void **tree, struct client_queue *queue,
                   struct member member)
{
    if (!member.upstream->queue)
        member.upstream->queue = client_queue_hold(queue);
    list->members[list->count++] = member;
    return tsearch(&member.upstream->key, tree, compare_keys);
}

static bool has_expired(const struct upstream *upstream, enum list_expiry expiry)
{
    return (expiry == EXPIRY_IDLE && upstream->sessions == 0) ||
           (expiry == EXPIRY_UNREFERENCED && upstream->references == 1);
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

static bool has_disabled_host(const struct upstream *upstream)
{
    return upstream->hosts_enabled < upstream->host_count;
}

/* The two have one address in two scopes. What the other has found of its health does not carry. */
static void inherit_disabled(struct upstream *upstream, struct upstream *namesake)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];

    if (namesake->disabled)
        upstream->disabled = true;
    if (!has_disabled_host(namesake))
        return;

    unsigned count = upstream_hosts(namesake, hosts);
    for (unsigned i = 0; i < count; i++)
        hosts[i] = (struct host){.ip = hosts[i].ip, .disabled = hosts[i].disabled};
    upstream_inherit_hosts(upstream, hosts, count);
}

/*
 * For a key that was not configured before. An upstream that comes back has its sessions, but is
 * enabled and checked like a new one. Returns a reference, or NULL when out of memory.
 */
static struct upstream *bring_in(const struct list_change *change, struct upstream_key key,
                                 const struct address *address)
{
    struct upstream *upstream = find(&change->previous->removed, key);

    /* The addresses of one that has expired may be of any age. */
    if (!upstream || has_expired(upstream, change->renew))
        return upstream_create(change->config->name, key.scope, address);
    upstream->disabled = false;
    if (upstream->removed)
        forget_verdicts(upstream);
    return upstream_hold(upstream);
}

/* `arrivals` is a tree of the upstreams that were not configured before. */
static bool add(struct upstream_list *list, const struct list_change *change, size_t route,
                const struct upstream_config *config, void **arrivals)
{
    struct upstream_key key = upstream_list_key(&change->config->routes[route], config);

    if (upstream_list_find(list, key))
        return true;
    struct upstream *known = upstream_list_find(change->previous, key);
    struct member member = upstream_list_member(
        known ? upstream_hold(known) : bring_in(change, key, &config->address), config);
    if (!member.upstream)
        return false;
    member.route = (unsigned)route;
    list->configured_count++;
    if (!insert(list, &list->configured, change->queue, member))
        return false;
    if (known)
        return true;

    /* An address stays disabled when its route is renamed, or gets upstreams of its own. */
    struct upstream *namesake = find_namesake(&change->previous->configured, member.upstream);
    if (namesake)
        inherit_disabled(member.upstream, namesake);
    return tsearch(&member.upstream->key, arrivals, compare_keys);
}

/* One that is only now being removed may still get a session. */
static bool keep_removed(struct upstream_list *list, const struct list_change *change,
                         void *const *arrivals)
{
    for (size_t i = 0; i < change->previous->count; i++) {
        struct member member = change->previous->members[i];
        bool was_configured = i < change->previous->configured_count;

        if ((!was_configured && has_expired(member.upstream, change->forget)) ||
            upstream_list_find(list, member.upstream->key))
            continue;
        if (was_configured)
            member.has_moved = find_namesake(arrivals, member.upstream);
        upstream_hold(member.upstream);
        if (!insert(list, &list->removed, change->queue, member))
            return false;
    }
    return true;
}

bool upstream_list_fill(struct upstream_list *list, const struct list_change *change)
{
    const struct endpoint_config *config = change->config;
    struct expanded_route route;
    size_t room = 1 + change->previous->count;
    void *arrivals = NULL;

    for (size_t r = 0; r < config->route_count; r++) {
        srv_table_expand(change->srvs, &config->routes[r], &route);
        room += route.count;
    }
    bool whole = (list->members = reallocarray(NULL, room, sizeof(struct member)));
    for (size_t r = 0; r < config->route_count && whole; r++) {
        srv_table_expand(change->srvs, &config->routes[r], &route);
        for (size_t i = 0; i < route.count && whole; i++)
            whole = add(list, change, r, &route.upstreams[i], &arrivals);
        if (route.cut)
            log_line_limited(&route.cut->placeholder->log_limit, LOG_LEVEL_WARNING,
                             "endpoint \"%s\": srv %s has too many targets; a forward uses at most "
                             "%d upstreams",
                             config->name, route.cut->placeholder->address.text, BOUND_UPSTREAMS);
    }
    whole = whole && keep_removed(list, change, &arrivals);
    tdestroy(arrivals, keep_key);
    return whole;
}

void upstream_list_clear(struct upstream_list *list)
{
    tdestroy(list->configured, keep_key);
    tdestroy(list->removed, keep_key);
    for (size_t i = 0; i < list->count; i++)
        upstream_release(list->members[i].upstream);
    free(list->members);
}

/* The other process does not say why the upstream went, so it gets the benefit of the doubt. */
static struct upstream *add_removed(struct upstream_list *list, struct client_queue *queue,
                                    const char *endpoint_name, struct upstream_key key)
{
    struct member *members = reallocarray(list->members, list->count + 1, sizeof *members);
    struct member member = {.weight = 1, .has_moved = true};
    struct address parsed;
    const char *why;

    if (!members)
        return NULL;
    list->members = members;
    if (address_parse(key.address, &parsed, &why) < 0)
        return NULL;
    if (strcmp(parsed.text, key.address) == 0 && parsed.kind != ADDRESS_ANY &&
        parsed.kind != ADDRESS_SYSTEMD)
        member.upstream = upstream_create(endpoint_name, key.scope, &parsed);
    address_clear(&parsed);
    return member.upstream && insert(list, &list->removed, queue, member) ? member.upstream : NULL;
}

struct upstream *upstream_list_adopt(struct upstream_list *list, struct client_queue *queue,
                                     const char *endpoint_name, struct upstream_key key)
{
    struct upstream *upstream = upstream_list_find(list, key);

    if (!upstream)
        upstream = find(&list->removed, key);
    return upstream ? upstream : add_removed(list, queue, endpoint_name, key);
}

bool upstream_list_spread_disabled(const struct upstream_list *list)
{
    void *disabled = NULL;
    bool whole = true;

    for (size_t i = 0; i < list->count && whole; i++) {
        struct upstream *upstream = list->members[i].upstream;

        if (upstream->disabled || has_disabled_host(upstream))
            whole = tsearch(&upstream->key, &disabled, compare_keys);
    }
    for (size_t i = 0; i < list->configured_count; i++) {
        struct upstream *upstream = list->members[i].upstream;
        struct upstream *namesake = find_namesake(&disabled, upstream);

        if (namesake && !find(&disabled, upstream->key))
            inherit_disabled(upstream, namesake);
    }
    tdestroy(disabled, keep_key);
    return whole;
}

/*
 * One that only has another scope now is not lost. One keeps its setting if its route is gone, or
 * if its endpoint no longer forwards.
 */
static bool closes_on_loss(const struct upstream_list *list, const struct endpoint_config *config,
                           const struct member *member)
{
    const struct upstream *upstream = member->upstream;
    const char *scope = upstream->key.scope;
    const struct route_config *route = *scope ? config_find_route(config, scope) : NULL;
    bool has_left_scope = *scope ? !route || !route->has_own_upstreams : member->has_moved;

    if (upstream->removed && has_left_scope && find_namesake(&list->configured, upstream))
        return false;
    if (*scope ? !route : config->route_count == 0)
        return upstream->on_loss;
    return (route ? route->settings : &config->settings)->on_down == CONFIG_ON_DOWN_CLOSE;
}

void upstream_list_mark(const struct upstream_list *list, size_t count,
                        const struct endpoint_config *config, struct task *on_loss)
{
    for (size_t i = 0; i < count; i++) {
        struct upstream *upstream = list->members[i].upstream;

        upstream->removed = i >= list->configured_count;
        upstream->on_loss = closes_on_loss(list, config, &list->members[i]) ? on_loss : NULL;
    }
}
