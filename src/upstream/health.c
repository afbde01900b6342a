/* What sessions and checks find out about the hosts of an upstream. upstream.h declares it. */
#include "config/reader/schema.h"
#include "upstream/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    RETRY_AFTER_MS = 10000
};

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
    upstream_summarise(upstream);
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

bool upstream_host_is_up(struct upstream *upstream, const union ip *ip)
{
    pthread_mutex_lock(&upstream->lock);
    const struct host *host = upstream_find_host(upstream, ip);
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
    const struct host *host = upstream_find_host(upstream, ip);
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
    struct host *host = upstream_find_host(upstream, ip);
    if (host && (failure.error || host->down))
        set_state(upstream, host, failure.text, request->now_ms);
    upstream_unlock_and_serve(upstream);
}

static void remember_failure(struct upstream *upstream, const union ip *ip, const char *failure)
{
    if (!failure &&
        !(upstream->check_failure &&
          upstream_find_host(upstream, &upstream->failed_host) == upstream_find_host(upstream, ip)))
        return;
    free(upstream->check_failure);
    upstream->check_failure = failure ? strdup(failure) : NULL;
    upstream->failed_host = *ip;
}

/* The first verdict counts at once. Returns whether the host's sessions have now lost it. */
static bool record_verdict(struct upstream *upstream, struct host *host,
                           const struct check_config *check, struct failure failure,
                           uint64_t now_ms)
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
        upstream_summarise(upstream);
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
    struct host *host = upstream_find_host(upstream, ip);
    if (host)
        remember_failure(upstream, ip, failure.text);
    if (host && (!failure.error || counts_against(upstream, failure))) {
        is_lost = record_verdict(upstream, host, &settings->check, failure, now_ms);
    } else if (host && failure.blame == BLAME_ROUTE && !host->has_verdict) {
        /* No session can get there either, so none has to wait. It has not passed, though. */
        host->has_verdict = true;
        if (settings->when_all_down != CONFIG_ALL_DOWN_TRY)
            set_state(upstream, host, failure.text, now_ms);
        host->streak = BOUND_CHECK_STREAK; /* so that the next verdict counts at once */
        upstream_summarise(upstream);
    }
    upstream_unlock_and_serve(upstream);
    if (is_lost)
        upstream_report_loss(upstream);
}

void upstream_forget_verdicts(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    for (unsigned i = 0; i < upstream->host_count; i++) {
        upstream->hosts[i].has_verdict = false;
        upstream->hosts[i].lost_ms = 0;
    }
    upstream_summarise(upstream);
    pthread_mutex_unlock(&upstream->lock);
}
