#include "upstream/lookup.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    TTL_NONE_S = 5, /* as from the hosts file */
    TTL_MOST_S = 3600,
    RETRY_DOUBLINGS = 3,
};

static void ask(struct timer *timer)
{
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, timer);

    resolver_ask(lookup->resolver, &lookup->question, lookup->upstream->address->name,
                 lookup->family);
}

static void log_addresses(struct upstream *upstream)
{
    struct host hosts[ANSWER_ADDRESSES_MOST];
    char list[ANSWER_ADDRESSES_MOST * sizeof(struct ip_text)] = "";
    char *end = list;

    for (unsigned i = 0, count = upstream_hosts(upstream, hosts); i < count; i++) {
        struct ip_text address = ip_format(&hosts[i].ip);
        *strrchr(address.text, ':') = '\0';
        end += sprintf(end, "%s%s", i > 0 ? ", " : "", address.text);
    }
    log_line_limited(&upstream->log_limit, LOG_LEVEL_INFO,
                     "endpoint \"%s\": upstream %s resolves to %s", upstream->origin->name,
                     upstream->address->text, list);
}

static void answered(struct question *question, const struct answer *answer)
{
    struct lookup *lookup = CONTAINER_OF(question, struct lookup, question);
    struct upstream *upstream = lookup->upstream;
    unsigned wait_s;

    if (answer->failure) {
        if (lookup->failures == 0)
            log_line_limited(&upstream->log_limit, LOG_LEVEL_WARNING,
                             "endpoint \"%s\": upstream %s does not resolve: %s%s",
                             upstream->origin->name, upstream->address->text, answer->failure,
                             upstream->host_count > 0 ? "; keeping its last addresses" : "");
        wait_s = 1U << MIN(lookup->failures, RETRY_DOUBLINGS);
        lookup->failures++;
    } else {
        if (upstream_set_hosts(upstream, answer->addresses, answer->count) || lookup->failures > 0)
            log_addresses(upstream);
        wait_s = answer->ttl_s == 0 ? TTL_NONE_S : MIN(answer->ttl_s, TTL_MOST_S);
        lookup->failures = 0;
    }
    timer_start(lookup->lane, &lookup->timer, wait_s * 1000ULL, ask);
    if (lookup->tried)
        lookup->tried(lookup);
    lookup->tried = NULL;
}

void lookup_start(struct lookup *lookup)
{
    lookup->question.answered = answered;
    timer_start(lookup->lane, &lookup->timer, 0, ask);
}

void lookup_stop(struct lookup *lookup)
{
    timer_cancel(lookup->lane, &lookup->timer);
}
