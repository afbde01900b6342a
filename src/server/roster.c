#include "server/roster.h"

#include <stdlib.h>
#include <string.h>

static int compare_with_name(const void *name, const void *element)
{
    return strcmp(name, (*(struct endpoint *const *)element)->config->name);
}

static int compare_names(const void *left, const void *right)
{
    return compare_with_name((*(struct endpoint *const *)left)->config->name, right);
}

static struct endpoint *search(struct endpoint *const *sorted, size_t count, const char *name)
{
    struct endpoint **found =
        bsearch(name, sorted, count, sizeof(struct endpoint *), compare_with_name);

    return found ? *found : NULL;
}

struct endpoint *roster_find(const struct roster *roster, const char *name)
{
    return roster ? search(roster->by_name, roster->count, name) : NULL;
}

static void sort_names(struct roster *roster)
{
    memcpy(roster->by_name, roster->endpoints, roster->count * sizeof(struct endpoint *));
    qsort(roster->by_name, roster->count, sizeof(struct endpoint *), compare_names);
}

/* One that is only now being removed may still admit a session. */
static void keep_removed(struct roster *roster, const struct roster *previous)
{
    for (size_t i = 0; i < previous->count; i++) {
        struct endpoint *endpoint = previous->endpoints[i];
        if ((i < previous->configured || account_sessions(endpoint->account) > 0) &&
            !search(roster->by_name, roster->configured, endpoint->config->name))
            roster->endpoints[roster->count++] = endpoint_hold(endpoint);
    }
    sort_names(roster);
}

static struct roster *allocate(size_t configured, size_t removed)
{
    size_t room = configured + removed;
    struct roster *roster = calloc(1, sizeof *roster + 2 * room * sizeof(struct endpoint *));

    if (roster) {
        roster->references = 1;
        roster->configured = configured;
        roster->by_name = roster->endpoints + room;
    }
    return roster;
}

struct roster *roster_with_removed(const struct roster *roster, struct endpoint *const *removed,
                                   size_t count)
{
    struct roster *copy = allocate(roster->configured, roster->count - roster->configured + count);

    if (!copy)
        return NULL;
    for (; copy->count < roster->count + count; copy->count++)
        copy->endpoints[copy->count] =
            endpoint_hold(copy->count < roster->count ? roster->endpoints[copy->count]
                                                      : removed[copy->count - roster->count]);
    sort_names(copy);
    return copy;
}

size_t roster_position(const struct roster *roster, const char *name)
{
    struct endpoint **found =
        bsearch(name, roster->by_name, roster->count, sizeof(struct endpoint *), compare_with_name);

    return (size_t)(found - roster->by_name);
}

struct roster *roster_create(const struct config *config, const struct roster *previous,
                             unsigned lane_count)
{
    struct roster *roster = allocate(config->endpoint_count, previous ? previous->count : 0);

    if (!roster)
        return NULL;
    for (size_t i = 0; i < config->endpoint_count; i++) {
        struct endpoint_config *settings = config->endpoints[i];
        struct endpoint *endpoint =
            endpoint_create(settings, roster_find(previous, settings->name), lane_count);
        if (!endpoint) {
            roster_release(roster);
            return NULL;
        }
        roster->endpoints[roster->count++] = endpoint;
    }
    sort_names(roster);
    if (previous)
        keep_removed(roster, previous);
    return roster;
}

struct roster *roster_hold(struct roster *roster)
{
    roster->references++;
    return roster;
}

void roster_release(struct roster *roster)
{
    if (!roster || --roster->references > 0)
        return;
    for (size_t i = 0; i < roster->count; i++)
        endpoint_release(roster->endpoints[i]);
    free(roster);
}
