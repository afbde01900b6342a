#include "upstream/group.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct upstream_group {
    atomic_uint references;
    struct group_settings *settings;

    pthread_mutex_t lock; /* for the members, and so that two choices see one another */
    struct member *members;
    atomic_size_t member_count;
    unsigned generation; /* of the members */
    struct group_waiters waiters;
};

struct upstream_group *group_create(struct group_settings *settings)
{
    struct upstream_group *group = malloc(sizeof *group);

    if (group)
        *group = (struct upstream_group){
            .references = 1,
            .settings = group_settings_hold(settings),
            .lock = PTHREAD_MUTEX_INITIALIZER,
        };
    return group;
}

struct upstream_group *group_hold(struct upstream_group *group)
{
    group->references++;
    return group;
}

static void free_members(struct member *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        upstream_release(members[i].upstream);
    free(members);
}

void group_release(struct upstream_group *group)
{
    if (!group || --group->references > 0)
        return;
    free_members(group->members, group->member_count);
    group_settings_release(group->settings);
    pthread_mutex_destroy(&group->lock);
    free(group);
}

struct group_settings *group_settings(const struct upstream_group *group)
{
    return group->settings;
}

size_t group_member_count(const struct upstream_group *group)
{
    return group->member_count;
}

void group_each(struct upstream_group *group,
                void (*visit)(const struct upstream *upstream, void *context), void *context)
{
    pthread_mutex_lock(&group->lock);
    for (size_t i = 0; i < group->member_count; i++)
        visit(group->members[i].upstream, context);
    pthread_mutex_unlock(&group->lock);
}

static long credit_of(const struct member *members, size_t count, const struct upstream *upstream)
{
    for (size_t i = 0; i < count; i++)
        if (members[i].upstream == upstream)
            return members[i].credit;
    return 0;
}

int group_set_members(struct upstream_group *group, const struct member *members, size_t count)
{
    struct member *copy = calloc(count, sizeof *copy);
    if (!copy)
        return -ENOMEM;

    /* Credit that was earned among far greater weights would take long to use up. */
    long limit = 0;
    for (size_t i = 0; i < count; i++)
        limit += (long)members[i].weight;

    pthread_mutex_lock(&group->lock);
    struct member *previous = group->members;
    size_t previous_count = group->member_count;
    for (size_t i = 0; i < count; i++) {
        copy[i] = members[i];
        long credit = credit_of(previous, previous_count, upstream_hold(members[i].upstream));
        copy[i].credit = MAX(-limit, MIN(credit, limit));
    }
    group->members = copy;
    group->member_count = count;
    group->generation++;
    pthread_mutex_unlock(&group->lock);

    free_members(previous, previous_count);
    return 0;
}

struct upstream *group_choose(struct upstream_group *group, const struct balance_request *request,
                              struct tried *tried)
{
    pthread_mutex_lock(&group->lock);
    /* Its bits stand for other members now. One that failed is down, and so still comes last. */
    if (tried->generation != group->generation)
        *tried = (struct tried){.generation = group->generation};
    struct upstream *chosen = balancer_choose(group->members, group->member_count, request, tried);

    pthread_mutex_unlock(&group->lock);
    return chosen;
}

struct upstream *group_enter_member(struct upstream_group *group, const char *address)
{
    struct upstream *found = NULL;

    pthread_mutex_lock(&group->lock);
    for (size_t i = 0; i < group->member_count && !found; i++) {
        struct upstream *upstream = group->members[i].upstream;

        if (strcmp(upstream->address.text, address) == 0 &&
            upstream_enter_below(upstream, group->members[i].max_sessions))
            found = upstream;
    }
    pthread_mutex_unlock(&group->lock);
    return found;
}

bool group_awaits_verdict(struct upstream_group *group, uint64_t now_ms)
{
    struct balance_request request = {.settings = group->settings, .now_ms = now_ms};

    if (!group_settings_has_check(group->settings))
        return false;
    pthread_mutex_lock(&group->lock);
    bool awaits = balancer_awaits_verdict(group->members, group->member_count, &request);
    pthread_mutex_unlock(&group->lock);
    return awaits;
}

struct group_waiters *group_waiters(struct upstream_group *group)
{
    return &group->waiters;
}

bool group_has_available(struct upstream_group *group, uint64_t now_ms)
{
    bool found = false;

    pthread_mutex_lock(&group->lock);
    for (size_t i = 0; i < group->member_count && !found; i++)
        found = upstream_is_available(group->members[i].upstream, group->settings, now_ms);
    pthread_mutex_unlock(&group->lock);
    return found;
}
