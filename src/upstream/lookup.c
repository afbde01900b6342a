#include "upstream/lookup.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    TTL_NONE_S = 5, /* as from the hosts file */
    TTL_MAX_S = 3600,
    RETRY_DOUBLINGS = 3,
};

static void ask(struct timer *timer)
{
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, timer);

    resolver_ask(lookup->resolver, &lookup->query, lookup->upstream->address.name,
                 lookup->missing_family ? lookup->missing_family : lookup->family);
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

static bool has_family(const struct answer *answer, int family)
{
    for (unsigned i = 0; i < answer->count; i++)
        if (answer->addresses[i].sa.sa_family == family)
            return true;
    return false;
}

/*
 * Takes the answer's addresses, and keeps those of a family that it lacks, unless that is `gone`.
 * Returns the family that was kept, or AF_UNSPEC.
 */
static int merge_addresses(struct lookup *lookup, const struct answer *answer, int gone)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];
    struct answer merged = *answer;
    int kept = AF_UNSPEC;

    for (unsigned i = 0, count = upstream_hosts(lookup->upstream, hosts); i < count; i++) {
        int family = hosts[i].ip.sa.sa_family;
        if (family != gone && !has_family(answer, family) && merged.count < ANSWER_ADDRESSES_MAX) {
            merged.addresses[merged.count++] = hosts[i].ip;
            kept = family;
        }
    }
    if (merged.count > 0 && (upstream_set_hosts(lookup->upstream, merged.addresses, merged.count) ||
                             lookup->failures > 0))
        log_addresses(lookup->upstream);
    lookup->failures = 0;
    return kept;
}

static unsigned note_failure(struct lookup *lookup, const char *failure)
{
    struct upstream *upstream = lookup->upstream;
    unsigned before = lookup->failures++;

    if (before == 0)
        log_line_limited(&upstream->log_limit, LOG_LEVEL_WARNING,
                         "endpoint \"%s\": upstream %s does not resolve: %s%s",
                         upstream->endpoint_name, upstream->address.text, failure,
                         upstream->host_count > 0 ? "; keeping its last addresses" : "");
    return 1U << MIN(before, RETRY_DOUBLINGS);
}

/* Returns the seconds until the next query. */
static unsigned handle_answer(struct lookup *lookup, const struct answer *answer)
{
    int missing_family = lookup->missing_family;

    lookup->missing_family = AF_UNSPEC;
    if (missing_family && answer->failure && !answer->is_absent)
        return MIN(lookup->ttl_s, 1U << RETRY_DOUBLINGS);
    if (missing_family) {
        merge_addresses(lookup, answer, missing_family);
        return lookup->ttl_s;
    }
    if (answer->failure)
        return note_failure(lookup, answer->failure);

    lookup->ttl_s = answer->ttl_s == 0 ? TTL_NONE_S : MIN(answer->ttl_s, TTL_MAX_S);
    /* An answer does not say whether the family that it lacks has no address, or failed. */
    int other = lookup->family == AF_INET ? AF_INET6 : AF_INET;
    lookup->missing_family =
        merge_addresses(lookup, answer, lookup->family == AF_UNSPEC ? AF_UNSPEC : other);
    return lookup->missing_family ? 0 : lookup->ttl_s;
}

static void answered(struct query *query, const struct answer *answer)
{
    struct lookup *lookup = CONTAINER_OF(query, struct lookup, query);

    timer_start(lookup->lane, &lookup->timer, handle_answer(lookup, answer) * 1000ULL, ask);
    if (lookup->tried)
        lookup->tried(lookup);
    lookup->tried = NULL;
}

void lookup_start(struct lookup *lookup)
{
    lookup->query.answered = answered;
    timer_start(lookup->lane, &lookup->timer, 0, ask);
}

void lookup_stop(struct lookup *lookup)
{
    timer_cancel(lookup->lane, &lookup->timer);
}
