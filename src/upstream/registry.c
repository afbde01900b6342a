#include "upstream/registry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct registry {
    /* Both are tsearch trees of struct address, each inside its upstream. */
    void *configured;
    void *removed;
    struct client_queue *queue;
    size_t configured_count;
    size_t count;
    struct member *members;
};

static int compare_addresses(const void *left, const void *right)
{
    return strcmp(((const struct address *)left)->text, ((const struct address *)right)->text);
}

static struct upstream *find(void *const *tree, const char *address)
{
    struct address wanted = {.text = (char *)address};
    struct address **found = tfind(&wanted, tree, compare_addresses);

    return found ? CONTAINER_OF(*found, struct upstream, address) : NULL;
}

struct upstream *registry_find(const struct registry *registry, const char *address)
{
    return find(&registry->configured, address);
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
    registry->members[registry->count++] = member;
    return tsearch(&member.upstream->address, tree, compare_addresses);
}

/* An upstream that comes back has its sessions, but is enabled like a new one. */
static struct upstream *take_over(const struct registry *previous, const char *address)
{
    struct upstream *upstream = registry_find(previous, address);

    if (!upstream && (upstream = find(&previous->removed, address)))
        upstream->disabled = false;
    return upstream;
}

static bool add(struct registry *registry, const char *endpoint_name,
                const struct upstream_config *config, const struct registry *previous)
{
    if (registry_find(registry, config->address.text))
        return true;

    struct upstream *upstream = previous ? take_over(previous, config->address.text) : NULL;
    upstream =
        upstream ? upstream_hold(upstream) : upstream_create(endpoint_name, &config->address);
    registry->configured_count += upstream != NULL;
    return upstream && insert(registry, &registry->configured, member_of(upstream, config));
}

/* One that is only now being removed may still get a session. */
static bool keep_removed(struct registry *registry, const struct registry *previous)
{
    for (size_t i = 0; i < previous->count; i++) {
        struct member member = previous->members[i];
        if ((i >= previous->configured_count && member.upstream->sessions == 0) ||
            registry_find(registry, member.upstream->address.text))
            continue;
        upstream_hold(member.upstream);
        if (!insert(registry, &registry->removed, member))
            return false;
    }
    return true;
}

struct registry *registry_create(const struct endpoint_config *config,
                                 const struct registry *previous)
{

    size_t room = 1 + (previous ? previous->count : 0);

    for (size_t route = 0; route < config->route_count; route++)
        room += config->routes[route].upstream_count;
    struct registry *registry = calloc(1, sizeof *registry);
    bool whole = registry && (registry->members = reallocarray(NULL, room, sizeof(struct member)));

    if (whole)
        whole = (registry->queue =
                     previous ? client_queue_hold(previous->queue) : client_queue_create());

    for (size_t route = 0; route < config->route_count; route++)
        for (size_t i = 0; i < config->routes[route].upstream_count && whole; i++)
            whole = add(registry, config->name, &config->routes[route].upstreams[i], previous);
    if (whole && (!previous || keep_removed(registry, previous)))
        return registry;
    registry_destroy(registry);
    return NULL;
}

struct upstream *registry_adopt(struct registry *registry, const char *endpoint_name,
                                const char *address)
{
    struct upstream *upstream = registry_find(registry, address);
    struct address parsed;
    const char *why;

    if (upstream || (upstream = find(&registry->removed, address)))
        return upstream;

    struct member *members = reallocarray(registry->members, registry->count + 1, sizeof *members);
    if (!members)
        return NULL;
    registry->members = members;
    if (address_parse(address, &parsed, &why) < 0)
        return NULL;
    if (strcmp(parsed.text, address) == 0 && parsed.kind != ADDRESS_ANY &&
        parsed.kind != ADDRESS_SYSTEMD)
        upstream = upstream_create(endpoint_name, &parsed);
    address_clear(&parsed);
    return upstream && insert(registry, &registry->removed,
                              (struct member){.upstream = upstream, .weight = 1})
               ? upstream
               : NULL;
}

static void keep_address(void *address)
{
    (void)address;
}

void registry_destroy(struct registry *registry)
{
    if (!registry)
        return;
    tdestroy(registry->configured, keep_address);
    tdestroy(registry->removed, keep_address);
    for (size_t i = 0; i < registry->count; i++)
        upstream_release(registry->members[i].upstream);
    client_queue_release(registry->queue);
    free(registry->members);
    free(registry);
}

void registry_commit(const struct registry *registry, struct task *on_loss)
{
    for (size_t i = 0; i < registry->count; i++) {
        registry->members[i].upstream->removed = i >= registry->configured_count;
        registry->members[i].upstream->on_loss = on_loss;
    }
}

struct client_queue *registry_queue(const struct registry *registry)
{
    return registry->queue;
}

size_t registry_count(const struct registry *registry)
{
    return registry->configured_count;
}

size_t registry_count_with_removed(const struct registry *registry)
{
    return registry->count;
}

struct member registry_get(const struct registry *registry, size_t index)
{
    return registry->members[index];
}

struct upstream_group *registry_create_group(const struct registry *registry,
                                             const struct route_config *route,
                                             struct group_settings *settings)
{
    struct upstream_group *group = group_create(settings);
    struct member members[BOUND_UPSTREAMS];

    for (size_t i = 0; i < route->upstream_count; i++)
        members[i] = member_of(registry_find(registry, route->upstreams[i].address.text),
                               &route->upstreams[i]);
    if (group && group_set_members(group, members, route->upstream_count) == 0)
        return group;
    group_release(group);
    return NULL;
}
