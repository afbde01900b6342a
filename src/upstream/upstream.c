#include "upstream/upstream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    RETRY_AFTER_MS = 10000
};

/* With the lock held, after any change to the hosts. */
static void summarise(struct upstream *upstream)
{
    uint64_t retry_ms = UINT64_MAX;
    unsigned up = 0;

    for (unsigned i = 0; i < upstream->host_count; i++) {
        if (upstream->hosts[i].down)
            retry_ms = MIN(retry_ms, upstream->hosts[i].retry_ms);
        else
            up++;
    }
    upstream->hosts_up = up;
    upstream->retry_ms = retry_ms;
    upstream->epoch = MAX(upstream->epoch + 1, 1);
}

static struct host *find(const struct upstream *upstream, const union ip *ip)
{
    if (upstream->address.kind != ADDRESS_NAME)
        return upstream->hosts;
    for (unsigned i = 0; i < upstream->host_count; i++)
        if (ip_same_host(&upstream->hosts[i].ip, ip))
            return &upstream->hosts[i];
    return NULL;
}

/* With the lock held. A NULL `failure` means up. */
static void set_state(struct upstream *upstream, struct host *host, const char *failure,
                      uint64_t now_ms)
{
    bool named = upstream->address.kind == ADDRESS_NAME;

    if (host->down != (failure != NULL))
        log_line_limited(&upstream->log_limit, failure ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                         "endpoint \"%s\": upstream %s%s%s is %s%s", upstream->endpoint_name,
                         upstream->address.text, named ? " at " : "",
                         named ? ip_format(&host->ip).text : "", failure ? "down: " : "up",
                         failure ? failure : "");
    *host = (struct host){.ip = host->ip, .down = failure, .retry_ms = now_ms + RETRY_AFTER_MS};
    summarise(upstream);
}

static int compare_hosts(const void *left, const void *right)
{
    return ip_compare_hosts(&((const struct host *)left)->ip, &((const struct host *)right)->ip);
}

/* Sorted and without doubles, since the order of an answer means nothing and varies. */
static unsigned make_hosts(struct host *hosts, const union ip *addresses, unsigned count,
                           uint16_t port)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < count; i++) {
        hosts[i].ip = addresses[i];
        ip_set_port(&hosts[i].ip, port);
    }
    qsort(hosts, count, sizeof *hosts, compare_hosts);
    for (unsigned i = 0; i < count; i++)
        if (kept == 0 || compare_hosts(&hosts[kept - 1], &hosts[i]) != 0)
            hosts[kept++] = hosts[i];
    return kept;
}

bool upstream_set_hosts(struct upstream *upstream, const union ip *addresses, unsigned count)
{
    struct host *hosts = calloc(count, sizeof *hosts);
    if (!hosts)
        return false;
    count = make_hosts(hosts, addresses, count, upstream->address.port);

    pthread_mutex_lock(&upstream->lock);
    bool changed = count != upstream->host_count;
    for (unsigned i = 0; i < count; i++) {
        const struct host *known = find(upstream, &hosts[i].ip);
        if (known)
            hosts[i] = *known;
        changed |= !known;
    }
    if (changed) {
        struct host *replaced = upstream->hosts;
        upstream->hosts = hosts;
        upstream->host_count = count;
        summarise(upstream);
        hosts = replaced;
    }
    pthread_mutex_unlock(&upstream->lock);
    free(hosts);
    return changed;
}

void upstream_inherit_hosts(struct upstream *upstream, const struct host *hosts, unsigned count)
{
    union ip addresses[ANSWER_ADDRESSES_MAX];

    for (unsigned i = 0; i < count; i++)
        addresses[i] = hosts[i].ip;
    if (upstream->host_count == 0 && count > 0)
        upstream_set_hosts(upstream, addresses, count);

    pthread_mutex_lock(&upstream->lock);
    for (const struct host *host = hosts; host < hosts + count; host++) {
        struct host *own = find(upstream, &host->ip);
        if (own)
            *own = (struct host){own->ip, host->down, host->streak, host->retry_ms};
    }
    summarise(upstream);
    pthread_mutex_unlock(&upstream->lock);
}

struct upstream *upstream_create(const char *endpoint_name, const struct address *address)
{
    size_t name_size = strlen(endpoint_name) + 1;
    struct upstream *upstream = malloc(sizeof *upstream + name_size);
    if (!upstream)
        return NULL;

    *upstream = (struct upstream){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(upstream->endpoint_name, endpoint_name, name_size);
    summarise(upstream);
    union ip ip = address->kind == ADDRESS_UNIX ? (union ip){.sa.sa_family = AF_UNIX} : address->ip;
    if (address_copy(address, &upstream->address) == 0 &&
        (address->kind == ADDRESS_NAME || upstream_set_hosts(upstream, &ip, 1)))
        return upstream;
    upstream_release(upstream);
    return NULL;
}

struct upstream *upstream_hold(struct upstream *upstream)
{
    upstream->references++;
    return upstream;
}

void upstream_release(struct upstream *upstream)
{
    if (--upstream->references > 0)
        return;
    address_clear(&upstream->address);
    pthread_mutex_destroy(&upstream->lock);
    free(upstream->hosts);
    free(upstream);
}

void upstream_enter(struct upstream *upstream)
{
    upstream_hold(upstream)->sessions++;
}

void upstream_leave(struct upstream *upstream)
{
    if (!upstream)
        return;
    upstream->sessions--;
    upstream_release(upstream);
}

bool upstream_is_available(const struct upstream *upstream, const struct group_settings *settings,
                           uint64_t now_ms)
{
    return !upstream->disabled && (upstream->hosts_up > 0 || (!group_settings_has_check(settings) &&
                                                              upstream->retry_ms <= now_ms));
}

/* Silence is no sign of failure on UDP, so nothing would ever prove it to be up. */
void upstream_begin_trial(struct upstream *upstream, struct host *host,
                          const struct balance_request *request)
{
    set_state(upstream, host, request->udp ? NULL : "", request->now_ms);
}

unsigned upstream_hosts(struct upstream *upstream, struct host hosts[ANSWER_ADDRESSES_MAX])
{
    pthread_mutex_lock(&upstream->lock);
    unsigned count = upstream->host_count;
    for (unsigned i = 0; i < count; i++)
        hosts[i] = upstream->hosts[i];
    pthread_mutex_unlock(&upstream->lock);
    return count;
}

bool upstream_host_is_up(struct upstream *upstream, const union ip *ip)
{
    pthread_mutex_lock(&upstream->lock);
    const struct host *host = find(upstream, ip);
    bool up = host && !host->down;
    pthread_mutex_unlock(&upstream->lock);
    return up;
}

/* Sessions go to the other addresses of a name first, when this machine cannot reach one. */
static bool counts_against(const struct upstream *upstream, enum blame blame)
{
    return blame == BLAME_SERVER || (blame == BLAME_ROUTE && upstream->hosts_up > 1);
}

void upstream_note_attempt(struct upstream *upstream, const struct balance_request *request,
                           const union ip *ip, struct failure failure)
{
    bool checked = group_settings_has_check(request->settings);

    if (failure.error ? !counts_against(upstream, failure.blame)
                      : checked || upstream->hosts_up == upstream->host_count)
        return;
    upstream->failures += failure.blame == BLAME_SERVER;
    /* Otherwise any client could take the whole range down by asking for a port that is unused. */
    if (failure.error == -ECONNREFUSED && upstream->address.port_count > 1)
        return;
    /* A check over UDP would raise it again, and each fall would move the UDP flows. */
    if (!request->udp && request->settings->udp && checked)
        return;

    pthread_mutex_lock(&upstream->lock);
    struct host *host = find(upstream, ip);
    if (host && (failure.error || host->down))
        set_state(upstream, host, failure.text, request->now_ms);
    pthread_mutex_unlock(&upstream->lock);
}

void upstream_note_check(struct upstream *upstream, const struct check_config *check,
                         const union ip *ip, struct failure failure, uint64_t now_ms)
{
    bool failed = failure.error;

    if (failed && !counts_against(upstream, failure.blame))
        return;
    upstream->failures += failure.blame == BLAME_SERVER;
    pthread_mutex_lock(&upstream->lock);
    struct host *host = find(upstream, ip);
    if (host && host->down == failed)
        host->streak = 0;
    else if (host && (failure.blame == BLAME_ROUTE ||
                      ++host->streak >= (failed ? check->fall : check->rise)))
        set_state(upstream, host, failure.text, now_ms);
    pthread_mutex_unlock(&upstream->lock);
}

void upstream_set_disabled(struct upstream *upstream, bool disabled)
{
    if (atomic_exchange(&upstream->disabled, disabled) != disabled)
        log_line(LOG_LEVEL_INFO, "endpoint \"%s\": upstream %s is %s", upstream->endpoint_name,
                 upstream->address.text, disabled ? "disabled" : "enabled");
}

const char *upstream_state(const struct upstream *upstream)
{
    if (upstream->disabled)
        return "disabled";
    if (upstream->host_count == 0)
        return "unresolved";
    return upstream->hosts_up > 0 ? "up" : "down";
}
