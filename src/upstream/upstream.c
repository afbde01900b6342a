#include "upstream/upstream.h"

#include "runtime/clock.h"
#include "upstream/client_queue.h"
#include "upstream/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void upstream_summarise(struct upstream *upstream)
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
        upstream->up_since_ms = clock_now_ms();
    /* In this order, a host that passes its first check is never in neither count. */
    upstream->hosts_passed = passed;
    upstream->hosts_awaited = awaited;
    upstream->hosts_enabled = enabled;
    upstream->hosts_up = up;
    upstream->retry_ms = retry_ms;
    upstream->epoch = MAX(upstream->epoch + 1, 1);
}

void upstream_unlock_and_serve(struct upstream *upstream)
{
    pthread_mutex_unlock(&upstream->lock);
    client_queue_serve(upstream->queue);
}

void upstream_report_loss(const struct upstream *upstream)
{
    struct task *task = upstream->on_loss;

    if (task)
        task->run(task);
}

struct host *upstream_find_host(const struct upstream *upstream, const union ip *ip)
{
    if (upstream->address.kind != ADDRESS_NAME)
        return upstream->hosts;
    for (unsigned i = 0; i < upstream->host_count; i++)
        if (ip_same_host(&upstream->hosts[i].ip, ip))
            return &upstream->hosts[i];
    return NULL;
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
        const struct host *known = upstream_find_host(upstream, &hosts[i].ip);
        if (known)
            hosts[i] = *known;
        changed |= !known;
    }
    if (changed) {
        struct host *replaced = upstream->hosts;
        upstream->hosts = hosts;
        upstream->host_count = count;
        upstream_summarise(upstream);
        hosts = replaced;
    }
    upstream_unlock_and_serve(upstream);
    free(hosts);
    if (changed)
        upstream_report_loss(upstream);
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
        struct host *own = upstream_find_host(upstream, &host->ip);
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
    upstream_summarise(upstream);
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
    upstream_summarise(upstream);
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

unsigned upstream_hosts(struct upstream *upstream, struct host hosts[ANSWER_ADDRESSES_MAX])
{
    pthread_mutex_lock(&upstream->lock);
    unsigned count = upstream->host_count;
    for (unsigned i = 0; i < count; i++)
        hosts[i] = upstream->hosts[i];
    pthread_mutex_unlock(&upstream->lock);
    return count;
}

void upstream_set_disabled(struct upstream *upstream, bool disabled)
{
    if (atomic_exchange(&upstream->disabled, disabled) == disabled)
        return;
    log_line(LOG_LEVEL_INFO, "endpoint \"%s\": upstream %s is %s", upstream->endpoint_name,
             upstream->address.text, disabled ? "disabled" : "enabled");
    upstream->up_since_ms = clock_now_ms();
    client_queue_serve(upstream->queue);
}

bool upstream_set_host_disabled(struct upstream *upstream, const union ip *ip, bool disabled)
{
    if (upstream->address.kind != ADDRESS_NAME ||
        (ip_port(ip) != 0 && ip_port(ip) != upstream->address.port))
        return false;
    pthread_mutex_lock(&upstream->lock);
    struct host *host = upstream_find_host(upstream, ip);
    bool found = host;
    if (host && host->disabled != disabled) {
        host->disabled = disabled;
        upstream_summarise(upstream);
        log_line(LOG_LEVEL_INFO, "endpoint \"%s\": upstream %s at %s is %s",
                 upstream->endpoint_name, upstream->address.text, ip_format(&host->ip).text,
                 disabled ? "disabled" : "enabled");
    }
    upstream_unlock_and_serve(upstream);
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
