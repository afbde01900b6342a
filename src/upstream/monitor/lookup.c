#include "upstream/monitor/lookup.h"

#include "runtime/timer.h"
#include "upstream/check/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct lookup {
    unsigned references;
    unsigned failures;   /* in a row */
    const char *failure; /* the last of them */
    struct lane *lane;
    struct resolver *resolver;
    struct upstream *upstream;
    struct task *tried;
    struct query query;
    struct timer timer; /* armed while the query is not open */
};

static void ask(struct timer *timer)
{
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, timer);

    resolver_ask(lookup->resolver, &lookup->query);
}

static void log_addresses(struct upstream *upstream)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];
    char list[ANSWER_ADDRESSES_MAX * sizeof(struct ip_text)] = "";
    char *end = list;

    for (unsigned i = 0, count = upstream_hosts(upstream, hosts); i < count; i++) {
        struct ip_text address = ip_format(&hosts[i].ip);
        *strrchr(address.text, ':') = '\0';
        end += sprintf(end, "%s%s", i > 0 ? ", " : "", address.text);
    }
    log_line_limited(&upstream->log_limit, LOG_LEVEL_INFO,
                     "endpoint \"%s\": upstream %s resolves to %s", upstream->endpoint_name,
                     upstream->address.text, list);
}

/* A family of which nothing was learnt keeps its addresses. Returns the seconds to wait. */
static unsigned take_addresses(struct lookup *lookup, const struct answer *answer)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];
    struct answer merged = *answer;
    unsigned ttl_s = answer_refresh_s(answer);

    for (unsigned i = 0, count = upstream_hosts(lookup->upstream, hosts); i < count; i++)
        if (hosts[i].ip.sa.sa_family == answer->open_family)
            answer_add(&merged, hosts[i].ip, ttl_s);
    if (upstream_set_hosts(lookup->upstream, merged.addresses, merged.count) ||
        lookup->failures > 0)
        log_addresses(lookup->upstream);
    check_new_addresses(lookup->upstream->check);
    lookup->failures = 0;
    return answer->open_family ? MIN(ttl_s, 1U << ANSWER_RETRY_DOUBLINGS) : ttl_s;
}

static unsigned note_failure(struct lookup *lookup, const char *failure)
{
    struct upstream *upstream = lookup->upstream;

    if (lookup->failures++ == 0 || failure != lookup->failure)
        log_line_limited(&upstream->log_limit, LOG_LEVEL_WARNING,
                         "endpoint \"%s\": upstream %s does not resolve: %s%s",
                         upstream->endpoint_name, upstream->address.text, failure,
                         upstream->host_count > 0 ? "; keeping its last addresses" : "");
    if (upstream->host_count == 0)
        upstream_set_reason(upstream, failure);
    lookup->failure = failure;
    return answer_retry_s(lookup->failures);
}

static void answered(struct query *query, const struct answer *answer)
{
    struct lookup *lookup = CONTAINER_OF(query, struct lookup, query);
    struct task *tried = lookup->tried;
    unsigned next_s =
        answer->failure ? note_failure(lookup, answer->failure) : take_addresses(lookup, answer);

    if (!query->is_open)
        timer_start(lookup->lane, &lookup->timer, next_s * 1000ULL, ask);
    lookup->tried = NULL;
    if (tried)
        tried->run(tried);
}

struct lookup *lookup_acquire(struct upstream *upstream, struct lane *lane,
                              struct resolver *resolver, struct share *share)
{
    if (!upstream->lookup) {
        if (!(upstream->lookup = malloc(sizeof *upstream->lookup)))
            return NULL;
        *upstream->lookup = (struct lookup){
            .lane = lane,
            .resolver = resolver,
            .upstream = upstream_hold(upstream),
            .query = {upstream->address.name, .share = share_hold(share), .answered = answered},
        };
    }
    upstream->lookup->references++;
    return upstream->lookup;
}

void lookup_release(struct lookup *lookup)
{
    if (!lookup || --lookup->references > 0)
        return;
    resolver_cancel(&lookup->query);
    timer_cancel(lookup->lane, &lookup->timer);
    share_release(lookup->query.share);
    lookup->upstream->lookup = NULL;
    upstream_release(lookup->upstream);
    free(lookup);
}

bool lookup_start(struct lookup *lookup, int family, struct task *tried)
{
    if (family != lookup->query.family)
        resolver_cancel(&lookup->query);
    lookup->query.family = family;
    if (!lookup->query.is_open)
        timer_start(lookup->lane, &lookup->timer, 0, ask);
    lookup->tried = lookup->upstream->host_count == 0 ? tried : NULL;
    return lookup->tried;
}
