#include "upstream/registry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct registry {
    void *by_address; /* a tsearch tree of struct address, each inside its upstream */
    size_t count;
    struct member members[];
};

static int compare_addresses(const void *left, const void *right)
{
    return strcmp(((const struct address *)left)->text, ((const struct address *)right)->text);
}

struct upstream *registry_find(const struct registry *registry, const char *address)
{
    struct address wanted = {.text = (char *)address};
    struct address **found =
        registry ? tfind(&wanted, &registry->by_address, compare_addresses) : NULL;

    return found ? CONTAINER_OF(*found, struct upstream, address) : NULL;
}

static struct member member_of(struct upstream *upstream, const struct upstream_config *config)
{
    return (struct member){
        .upstream = upstream, .weight = config->weight, .backup = config->backup};
}

/* Returns false when out of memory. */
static bool add(struct registry *registry, const char *endpoint_name,
                const struct upstream_config *config, const struct registry *previous)
{
    if (registry_find(registry, config->address.text))
        return true;
    struct upstream *upstream = registry_find(previous, config->address.text);
    upstream =
        upstream ? upstream_hold(upstream) : upstream_create(endpoint_name, &config->address);
    if (!upstream)
        return false;
    registry->members[registry->count++] = member_of(upstream, config);
    return tsearch(&upstream->address, &registry->by_address, compare_addresses);
}

struct registry *registry_create(const struct endpoint_config *config,
                                 const struct registry *previous)
{
    const struct route_config *end = config->routes + config->route_count;
    size_t room = 0;

    for (const struct route_config *route = config->routes; route < end; route++)
        room += route->upstream_count;
    struct registry *registry = calloc(1, sizeof *registry + room * sizeof(struct member));
    bool whole = registry;

    for (const struct route_config *route = config->routes; route < end; route++)
        for (size_t i = 0; i < route->upstream_count && whole; i++)
            whole = add(registry, config->name, &route->upstreams[i], previous);
    if (whole)
        return registry;
    registry_destroy(registry);
    return NULL;
}

static void keep_address(void *address)
{
    (void)address;
}

void registry_destroy(struct registry *registry)
{
    if (!registry)
        return;
    tdestroy(registry->by_address, keep_address);
    for (size_t i = 0; i < registry->count; i++)
        upstream_release(registry->members[i].upstream);
    free(registry);
}

size_t registry_count(const struct registry *registry)
{
    return registry ? registry->count : 0;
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
