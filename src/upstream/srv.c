#include "upstream/srv.h"

#include "base/macros.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void free_members(struct srv_member *members, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        address_clear(&members[i].address);
    free(members);
}

struct srv *srv_create(const char *endpoint_name, const struct address *name)
{
    struct srv *srv = malloc(sizeof *srv);

    if (!srv)
        return NULL;
    *srv = (struct srv){.references = 1, .placeholder = upstream_create(endpoint_name, "", name)};
    if (srv->placeholder)
        return srv;
    free(srv);
    return NULL;
}

struct srv *srv_hold(struct srv *srv)
{
    srv->references++;
    return srv;
}

void srv_release(struct srv *srv)
{
    if (--srv->references > 0)
        return;
    free_members(srv->members, srv->member_count);
    upstream_release(srv->placeholder);
    free(srv);
}

static int compare_targets(const struct srv_record *a, const struct srv_record *b)
{
    int order = strcasecmp(a->target, b->target);

    return order ? order : a->port - b->port;
}

static int compare_records(const void *left, const void *right)
{
    const struct srv_record *a = left;
    const struct srv_record *b = right;

    if (a->priority != b->priority)
        return a->priority - b->priority;
    return a->weight != b->weight ? b->weight - a->weight : compare_targets(a, b);
}

/* Returns 0, -ENOMEM, or -EINVAL for a record that gives no host name and port. */
static int make_member(struct srv_member *member, const struct srv_record *record)
{
    char text[SRV_TARGET_BYTES + sizeof ":65535"];
    const char *why;

    *member = (struct srv_member){.record = *record};
    for (char *at = member->record.target; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    snprintf(text, sizeof text, "%s:%u", member->record.target, record->port);
    int error = address_parse(text, &member->address, &why);
    if (error)
        return error;

    /* No search domain applies to a target. */
    snprintf(text, sizeof text, "%s.", member->record.target);
    free(member->address.name);
    member->address.name = strdup(text);
    if (member->address.kind != ADDRESS_NAME)
        error = -EINVAL;
    else if (!member->address.name)
        error = -ENOMEM;
    if (error)
        address_clear(&member->address);
    return error;
}

static bool has_target(const struct srv_member *members, unsigned count,
                       const struct srv_record *record)
{
    for (unsigned i = 0; i < count; i++)
        if (compare_targets(&members[i].record, record) == 0)
            return true;
    return false;
}

static bool has_members(const struct srv *srv, const struct srv_member *members, unsigned count)
{
    bool same = srv->version > 0 && count == srv->member_count;

    for (unsigned i = 0; i < count && same; i++)
        same = compare_records(&members[i].record, &srv->members[i].record) == 0;
    return same;
}

static const char *set_sorted(struct srv *srv, const struct srv_record *records, unsigned count)
{
    struct srv_member *members = calloc(MIN(count, SRV_MEMBERS_MAX) + 1, sizeof *members);
    const char *failure = members ? NULL : "out of memory";
    bool says_none = count == 0;
    unsigned kept = 0;

    for (unsigned i = 0; i < count && kept < SRV_MEMBERS_MAX && !failure; i++) {
        says_none |= records[i].target[0] == '\0';
        if (has_target(members, kept, &records[i]))
            continue;
        int error = make_member(&members[kept], &records[i]);
        kept += !error;
        if (error == -ENOMEM)
            failure = "out of memory";
    }
    if (!failure && kept == 0 && !says_none)
        failure = "none of its records has a host name and a port";
    if (failure || has_members(srv, members, kept)) {
        free_members(members, kept);
        return failure;
    }
    free_members(srv->members, srv->member_count);
    srv->members = members;
    srv->member_count = kept;
    srv->version++;
    srv->is_awaited = false;
    if (srv->changed)
        srv->changed->run(srv->changed);
    return NULL;
}

const char *srv_set_records(struct srv *srv, const struct srv_record *records, unsigned count)
{
    struct srv_record *sorted = calloc(count + 1, sizeof *sorted);

    if (!sorted)
        return "out of memory";
    for (unsigned i = 0; i < count; i++)
        sorted[i] = records[i];
    qsort(sorted, count, sizeof *sorted, compare_records);
    const char *failure = set_sorted(srv, sorted, count);
    free(sorted);
    return failure;
}

static void ask(struct timer *timer)
{
    struct srv *srv = CONTAINER_OF(timer, struct srv, timer);

    resolver_ask(srv->resolver, &srv->query);
}

static void log_members(const struct srv *srv)
{
    struct upstream *named = srv->placeholder;
    unsigned count = srv->member_count;

    log_line_limited(&named->log_limit, LOG_LEVEL_INFO, "endpoint \"%s\": srv %s has %s%u target%s",
                     named->endpoint_name, named->address.text,
                     count > BOUND_UPSTREAMS ? "more than " : "", MIN(count, BOUND_UPSTREAMS),
                     count == 1 ? "" : "s");
}

static void answered(struct query *query, const struct answer *answer)
{
    struct srv *srv = CONTAINER_OF(query, struct srv, query);
    struct upstream *named = srv->placeholder;
    unsigned version = srv->version;
    const char *failure = answer->failure
                              ? answer->failure
                              : srv_set_records(srv, answer->services, answer->service_count);

    if (failure && failure != srv->failure)
        log_line_limited(&named->log_limit, LOG_LEVEL_WARNING,
                         "endpoint \"%s\": srv %s does not resolve: %s%s", named->endpoint_name,
                         named->address.text, failure,
                         srv->member_count > 0 ? "; keeping its last records" : "");
    else if (!failure && (srv->failure || srv->version != version))
        log_members(srv);
    upstream_set_reason(named, failure);
    srv->failure = failure;
    srv->failures = failure ? srv->failures + 1 : 0;

    unsigned next_s = failure ? answer_retry_s(srv->failures) : answer_refresh_s(answer);
    timer_start(srv->lane, &srv->timer, next_s * 1000ULL, ask);
    if (srv->is_awaited) {
        srv->is_awaited = false;
        srv->changed->run(srv->changed);
    }
}

void srv_add_user(struct srv *srv, struct lane *lane, struct resolver *resolver,
                  struct share *share)
{
    if (srv->users++ > 0)
        return;
    srv->lane = lane;
    srv->resolver = resolver;
    srv->query = (struct query){srv->placeholder->address.name, FAMILY_SRV, share_hold(share),
                                .answered = answered};
}

void srv_remove_user(struct srv *srv)
{
    if (--srv->users > 0)
        return;
    resolver_cancel(&srv->query);
    timer_cancel(srv->lane, &srv->timer);
    share_release(srv->query.share);
    srv->changed = NULL;
}

void srv_start(struct srv *srv, struct task *changed)
{
    if (!srv->query.is_open)
        timer_start(srv->lane, &srv->timer, 0, ask);
    srv->is_awaited = srv->version == 0;
    srv->changed = changed;
}
