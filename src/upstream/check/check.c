#include "upstream/check/check.h"

#include "upstream/check/probe.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    RETRY_FIRST_MS = 100, /* for a first check that this machine could not make */
};

struct check {
    unsigned references;
    struct lane *lane;
    struct share *share;             /* counted */
    struct upstream *upstream;       /* counted */
    struct group_settings *settings; /* counted; NULL while it is idle */
    struct coroutine coroutine;
    struct delay pause;
    struct timer first_checks;
    uint64_t last_round_ms; /* 0 before the first round */
    uint64_t next_round_ms;
    uint64_t early_ms; /* by so much the next round but one comes early */
};

static void begin_first_probes(struct timer *timer);

static void log_skipped(struct check *check, struct failure failure)
{
    if (check->upstream->hosts_awaited > 0 && !timer_is_armed(&check->first_checks))
        timer_start(check->lane, &check->first_checks, RETRY_FIRST_MS, begin_first_probes);
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": skipped a check of %s: %s",
                check->upstream->endpoint_name, check->upstream->address.text, failure.text);
}

static void note_verdict(const struct probe_request *request, struct failure failure)
{
    struct check *check = CONTAINER_OF(request->owner, struct check, coroutine);

    if (failure.error && failure.blame != BLAME_SERVER)
        log_skipped(check, failure);
    else
        log_line(LOG_LEVEL_DEBUG, "endpoint \"%s\": check of %s: %s",
                 check->upstream->endpoint_name, ip_format(&request->ip).text,
                 failure.error ? failure.text : "passed");
    upstream_note_check(check->upstream, request->settings, &request->ip, failure,
                        lane_now_ms(check->lane));
}

/* Without memory or a descriptor to spare, the address keeps its state for this round. */
static void begin_probe(struct check *check, const union ip *ip)
{
    int error = probe_begin(&(struct probe_request){
        .owner = &check->coroutine,
        .lane = check->lane,
        .share = check->share,
        .upstream = check->upstream,
        .settings = check->settings,
        .ip = *ip,
        .report = note_verdict,
    });

    if (error)
        log_skipped(check, failure_of_call(error));
}

static void begin_probes(struct check *check, bool only_first)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];
    unsigned count = upstream_hosts(check->upstream, hosts);

    for (unsigned i = 0; i < count; i++)
        if (!only_first ||
            (!hosts[i].has_verdict && !probe_is_pending(&check->coroutine, &hosts[i].ip)))
            begin_probe(check, &hosts[i].ip);
}

/* They join the round that is under way. */
static void begin_first_probes(struct timer *timer)
{
    begin_probes(CONTAINER_OF(timer, struct check, first_checks), true);
}

void check_new_addresses(struct check *check)
{
    if (check && check->settings && check->upstream->hosts_awaited > 0)
        timer_start(check->lane, &check->first_checks, 0, begin_first_probes);
}

static void run_rounds(struct coroutine *coroutine)
{
    struct check *check = CONTAINER_OF(coroutine, struct check, coroutine);
    struct lane *lane = check->lane;
    uint64_t now_ms = lane_now_ms(lane);

    COROUTINE (coroutine) {
        for (;;) {
            delay_begin(&check->pause, coroutine, lane, MAX(check->next_round_ms, now_ms) - now_ms);
            AWAIT_ALL_OF(coroutine);
            check->last_round_ms = now_ms;
            check->next_round_ms = now_ms + check->settings->check.interval_ms - check->early_ms;
            check->early_ms = 0;
            begin_probes(check, false);
        }
    }
}

struct check *check_acquire(struct upstream *upstream, struct lane *lane, struct share *share)
{
    if (!upstream->check) {
        if (!(upstream->check = malloc(sizeof *upstream->check)))
            return NULL;
        *upstream->check = (struct check){
            .lane = lane,
            .share = share_hold(share),
            .upstream = upstream_hold(upstream),
            .next_round_ms = UINT64_MAX,
        };
        if (upstream->checks_ended)
            upstream_forget_verdicts(upstream);
        upstream->checks_ended = false;
    }
    upstream->check->references++;
    return upstream->check;
}

void check_release(struct check *check)
{
    if (!check || --check->references > 0)
        return;
    if (check->settings)
        coroutine_abandon(&check->coroutine);
    timer_cancel(check->lane, &check->first_checks);
    group_settings_release(check->settings);
    share_release(check->share);
    check->upstream->check = NULL;
    check->upstream->checks_ended = true;
    upstream_release(check->upstream);
    free(check);
}

/* Whether a probe in flight asks what a new one would, and ends when a new one would. */
static bool is_same_check(const struct group_settings *a, const struct group_settings *b)
{
    return a->check.interval_ms == b->check.interval_ms &&
           a->check.timeout_ms == b->check.timeout_ms && a->check.rise == b->check.rise &&
           a->check.fall == b->check.fall &&
           check_config_probe(&a->check)->digest == check_config_probe(&b->check)->digest &&
           a->udp == b->udp && a->send_proxy == b->send_proxy && !a->tls == !b->tls;
}

/* Rounds that are overdue are spread like first ones, or they would stay in step for good. */
static void schedule_round(struct check *check, uint64_t first_ms)
{
    uint64_t now_ms = lane_now_ms(check->lane);
    uint64_t due_ms = check->last_round_ms + check->settings->check.interval_ms;

    /* The first round cannot wait, so the second takes the check's place in the interval. */
    if (check->last_round_ms == 0 && check->upstream->hosts_awaited > 0) {
        check->early_ms = first_ms;
        first_ms = 0;
    }

    check->next_round_ms = check->last_round_ms > 0 && due_ms >= now_ms
                               ? due_ms
                               : MIN(check->next_round_ms, now_ms + first_ms);
}

void check_configure(struct check *check, struct group_settings *settings, uint64_t first_ms)
{
    struct group_settings *previous = check->settings;

    check->settings = group_settings_hold(settings);
    if (!previous || !is_same_check(previous, settings)) {
        if (previous)
            coroutine_abandon(&check->coroutine);
        schedule_round(check, first_ms);
        coroutine_start(&check->coroutine, run_rounds);
    }
    group_settings_release(previous);
    if (check->next_round_ms > lane_now_ms(check->lane))
        check_new_addresses(check);
}
