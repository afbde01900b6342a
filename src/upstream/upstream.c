#include "upstream/upstream.h"

#include "config/reader/schema.h"
#include "upstream/client_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

enum {
    RETRY_AFTER_MS = 10000
};

/* With the lock held, after any change to the hosts. */
static void summarise(struct upstream *upstream)
{
    uint64_t retry_ms = UINT64_MAX;
    unsigned enabled = 0;
    unsigned up = 0;
    unsigned passed = 0;
    unsigned awaited = 0;

    for (unsigned i = 0; i < upstream->host_count; i++) {
        const struct host *host = &upstream->hosts[i];
        if (host->disabled)
            continue;
        enabled++;
        up += !host->down;
        passed += !host->down && host->has_verdict;
        awaited += !host->has_verdict;
        if (host->down)
            retry_ms = MIN(retry_ms, host->retry_ms);
    }
    if ((up > 0 && upstream->hosts_up == 0) || (passed > 0 && upstream->hosts_passed == 0))
        upstream->up_since_ms = uv_hrtime() / 1000000;
    /* In this order, a host that passes its first check is never in neither count. */
    upstream->hosts_passed = passed;
    upstream->hosts_awaited = awaited;
    upstream->hosts_enabled = enabled;
    upstream->hosts_up = up;
    upstream->retry_ms = retry_ms;
    upstream->epoch = MAX(upstream->epoch + 1, 1);
}

/* After a change that can let a queued client in. */
static void unlock_and_serve(struct upstream *upstream)
{
    pthread_mutex_unlock(&upstream->lock);
    client_queue_serve(upstream->queue);
}

static void report_loss(const struct upstream *upstream)
{
    struct task *task = upstream->on_loss;

    if (task)
        task->run(task);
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

/* With the lock held. Out of memory, it goes without. */
static void keep_reason(struct upstream *upstream, const char *reason)
{
    if (upstream->reason && reason && strcmp(upstream->reason, reason) == 0)
        return;
    free(upstream->reason);
    upstream->reason = reason ? strdup(reason) : NULL;
}

/* With the lock held. A NULL `failure` means up. */
static void set_state(struct upstream *upstream, struct host *host, const char *failure,
                      uint64_t now_ms)
{
    bool named = upstream->address.kind == ADDRESS_NAME;

    if (host->down != (failure != NULL))
        log_line_limited(&upstream->log_limit, failure ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                         "endpoint \"%s%s%s\": upstream %s%s%s is %s%s", upstream->endpoint_name,
                         *upstream->key.scope ? "\", route \"" : "", upstream->key.scope,
                         upstream->address.text, named ? " at " : "",
                         named ? ip_format(&host->ip).text : "", failure ? "down: " : "up",
                         failure ? failure : "");
    if (failure)
        keep_reason(upstream, failure);
    host->down = failure;
    host->streak = 0;
    host->retry_ms = now_ms + RETRY_AFTER_MS;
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
    unlock_and_serve(upstream);
    free(hosts);
    if (changed)
        report_loss(upstream);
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
        if (!own)
            continue;
        own->disabled = host->disabled;
        /* Our own first check may have ended already. */
        if (host->has_verdict || !own->has_verdict) {
            union ip ip = own->ip;
            *own = *host;
            own->ip = ip;
        }
    }
    summarise(upstream);
    pthread_mutex_unlock(&upstream->lock);
}

struct upstream *upstream_create(const char *endpoint_name, const char *scope,
                                 const struct address *address)
{
    size_t name_size = strlen(endpoint_name) + 1;
    struct upstream *upstream = malloc(sizeof *upstream + name_size + strlen(scope) + 1);
    if (!upstream)
        return NULL;

    *upstream = (struct upstream){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(upstream->endpoint_name, endpoint_name, name_size);
    upstream->key.scope = memcpy(upstream->endpoint_name + name_size, scope, strlen(scope) + 1);
    summarise(upstream);
    union ip ip = address->kind == ADDRESS_UNIX ? (union ip){.sa.sa_family = AF_UNIX} : address->ip;
    if (address_copy(address, &upstream->address) == 0 &&
        (address->kind == ADDRESS_NAME || upstream_set_hosts(upstream, &ip, 1))) {
        upstream->key.address = upstream->address.text;
        return upstream;
    }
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
    client_queue_release(upstream->queue);
    free(upstream->check_failure);
    free(upstream->reason);
    pthread_mutex_destroy(&upstream->lock);
    free(upstream->hosts);
    free(upstream);
}

void upstream_enter(struct upstream *upstream)
{
    upstream_hold(upstream)->sessions++;
}

bool upstream_enter_below(struct upstream *upstream, unsigned max)
{
    if (max == 0) {
        upstream_enter(upstream);
        return true;
    }
    for (unsigned sessions = upstream->sessions; sessions < max;)
        if (atomic_compare_exchange_weak(&upstream->sessions, &sessions, sessions + 1))
            return upstream_hold(upstream);
    return false;
}

void upstream_leave(struct upstream *upstream)
{
    if (!upstream)
        return;
    upstream->sessions--;
    client_queue_serve(upstream->queue);
    upstream_release(upstream);
}

bool upstream_is_available(const struct upstream *upstream, const struct group_settings *settings,
                           uint64_t now_ms)
{
    if (upstream->disabled)
        return false;
    if (group_settings_has_check(settings))
        return upstream->hosts_passed > 0;
    return upstream->hosts_up > 0 || upstream->retry_ms <= now_ms;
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

bool upstream_has_lost(struct upstream *upstream, const union ip *ip, uint64_t since_ms)
{
    if (!upstream->on_loss)
        return false;
    if (upstream->removed)
        return true;
    pthread_mutex_lock(&upstream->lock);
    const struct host *host = find(upstream, ip);
    bool lost = host ? host->lost_ms >= since_ms : upstream->host_count > 0;
    pthread_mutex_unlock(&upstream->lock);
    return lost;
}

char *upstream_check_failure(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    char *copy = upstream->check_failure ? strdup(upstream->check_failure) : NULL;
    pthread_mutex_unlock(&upstream->lock);
    return copy;
}

char *upstream_reason(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    bool is_well = upstream->host_count > 0 && upstream->hosts_up == upstream->hosts_enabled;
    char *copy = upstream->reason && !is_well ? strdup(upstream->reason) : NULL;
    pthread_mutex_unlock(&upstream->lock);
    return copy;
}

void upstream_set_reason(struct upstream *upstream, const char *reason)
{
    pthread_mutex_lock(&upstream->lock);
    keep_reason(upstream, reason);
    pthread_mutex_unlock(&upstream->lock);
}

/* Sessions go to the other addresses of a name first, when this machine cannot reach one. */
static bool counts_against(const struct upstream *upstream, struct failure failure)
{
    /* A missing interface is the same for every address. */
    return failure.blame == BLAME_SERVER ||
           (failure.blame == BLAME_ROUTE && failure.error != -ENODEV && upstream->hosts_up > 1);
}

void upstream_note_attempt(struct upstream *upstream, const struct balance_request *request,
                           const union ip *ip, struct failure failure)
{
    bool checked = group_settings_has_check(request->settings);

    if (failure.error ? !counts_against(upstream, failure)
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
    unlock_and_serve(upstream);
}

static void remember_failure(struct upstream *upstream, const union ip *ip, const char *failure)
{
    if (!failure &&
        !(upstream->check_failure && find(upstream, &upstream->failed_host) == find(upstream, ip)))
        return;
    free(upstream->check_failure);
    upstream->check_failure = failure ? strdup(failure) : NULL;
    upstream->failed_host = *ip;
}

/* The first verdict counts at once. Returns whether the host's sessions have now lost it. */
static bool judge(struct upstream *upstream, struct host *host, const struct check_config *check,
                  struct failure failure, uint64_t now_ms)
{
    bool failed = failure.error;
    bool is_first = !host->has_verdict;
    bool at_once = is_first || failure.blame == BLAME_ROUTE;

    host->has_verdict = true;
    host->failed_checks = failed ? MIN(host->failed_checks + 1, BOUND_CHECK_STREAK) : 0;
    if (host->down == failed)
        host->streak = 0;
    else if (at_once || ++host->streak >= (failed ? check->fall : check->rise))
        set_state(upstream, host, failure.text, now_ms);
    if (is_first)
        summarise(upstream);
    if (!host->down)
        host->lost_ms = 0;

    /* A session's failed connect may have marked it down before the check came to agree. */
    bool is_lost = failure.blame == BLAME_SERVER && host->lost_ms == 0 &&
                   (is_first || host->failed_checks >= check->fall);
    if (is_lost)
        host->lost_ms = now_ms;
    return is_lost;
}

void upstream_note_check(struct upstream *upstream, const struct group_settings *settings,
                         const union ip *ip, struct failure failure, uint64_t now_ms)
{
    bool is_lost = false;

    upstream->failures += failure.blame == BLAME_SERVER;
    pthread_mutex_lock(&upstream->lock);
    struct host *host = find(upstream, ip);
    if (host)
        remember_failure(upstream, ip, failure.text);
    if (host && (!failure.error || counts_against(upstream, failure))) {
        is_lost = judge(upstream, host, &settings->check, failure, now_ms);
    } else if (host && failure.blame == BLAME_ROUTE && !host->has_verdict) {
        /* No session can get there either, so none has to wait. It has not passed, though. */
        host->has_verdict = true;
        if (settings->when_all_down != CONFIG_ALL_DOWN_TRY)
            set_state(upstream, host, failure.text, now_ms);
        host->streak = BOUND_CHECK_STREAK; /* so that the next verdict counts at once */
        summarise(upstream);
    }
    unlock_and_serve(upstream);
    if (is_lost)
        report_loss(upstream);
}

void upstream_forget_verdicts(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    for (unsigned i = 0; i < upstream->host_count; i++) {
        upstream->hosts[i].has_verdict = false;
        upstream->hosts[i].lost_ms = 0;
    }
    summarise(upstream);
    pthread_mutex_unlock(&upstream->lock);
}

void upstream_set_disabled(struct upstream *upstream, bool disabled)
{
    if (atomic_exchange(&upstream->disabled, disabled) == disabled)
        return;
    log_line(LOG_LEVEL_INFO, "endpoint \"%s\": upstream %s is %s", upstream->endpoint_name,
             upstream->address.text, disabled ? "disabled" : "enabled");
    upstream->up_since_ms = uv_hrtime() / 1000000;
    client_queue_serve(upstream->queue);
}

bool upstream_set_host_disabled(struct upstream *upstream, const union ip *ip, bool disabled)
{
    if (upstream->address.kind != ADDRESS_NAME ||
        (ip_port(ip) != 0 && ip_port(ip) != upstream->address.port))
        return false;
    pthread_mutex_lock(&upstream->lock);
    struct host *host = find(upstream, ip);
    bool found = host;
    if (host && host->disabled != disabled) {
        host->disabled = disabled;
        summarise(upstream);
        log_line(LOG_LEVEL_INFO, "endpoint \"%s\": upstream %s at %s is %s",
                 upstream->endpoint_name, upstream->address.text, ip_format(&host->ip).text,
                 disabled ? "disabled" : "enabled");
    }
    unlock_and_serve(upstream);
    return found;
}

const char *upstream_state(const struct upstream *upstream, bool is_checked)
{
    if (upstream->host_count == 0 && !upstream->disabled)
        return "unresolved";
    if (upstream->disabled || upstream->hosts_enabled == 0)
        return "disabled";
    if (is_checked && upstream->hosts_passed == 0 && upstream->hosts_awaited > 0)
        return "checking";
    return upstream->hosts_up > 0 ? "up" : "down";
}
