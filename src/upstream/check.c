#include "upstream/check.h"

#include "net/connect.h"
#include "net/outgoing.h"
#include "net/proxy_protocol.h"
#include "net/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

enum {
    REPLY_BYTES = 4096,
    RETRY_FIRST_MS = 100, /* for a first check that this machine could not make */
    LATE_MS = 100, /* a deadline that is handled later than this shows that we were held up */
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

/* One check of one address. It is a branch of the round, and a coroutine itself. */
struct probe {
    struct branch branch;
    struct check *check;
    struct group_settings *settings; /* counted: those that it began with */
    union ip ip;
    struct coroutine coroutine;
    uint64_t ends_ms;
    struct delay deadline;
    struct connector connector;
    struct stream stream;
    struct branch wakeup; /* of the stream */
    size_t reply_size;
    char reply[REPLY_BYTES];
};

static void close_probe(struct branch *branch)
{
    struct probe *probe = CONTAINER_OF(branch, struct probe, branch);

    coroutine_abandon(&probe->coroutine);
    stream_close(&probe->stream, probe->check->lane, false);
    share_give(probe->check->share, RESOURCE_DESCRIPTORS, 1);
    group_settings_release(probe->settings);
    free(probe);
}

/* This may begin the next round. */
static void finish_probe(struct probe *probe)
{
    branch_finish(&probe->branch);
    close_probe(&probe->branch);
}

static void begin_first_probes(struct timer *timer);

static void log_skipped(struct check *check, struct failure failure)
{
    if (check->upstream->hosts_awaited > 0 && !timer_is_armed(&check->first_checks))
        timer_start(check->lane, &check->first_checks, RETRY_FIRST_MS, begin_first_probes);
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": skipped a check of %s: %s",
                check->upstream->endpoint_name, check->upstream->address.text, failure.text);
}

static void conclude(struct probe *probe, struct failure failure)
{
    struct check *check = probe->check;

    if (failure.error && failure.blame != BLAME_SERVER)
        log_skipped(check, failure);
    else
        log_line(LOG_LEVEL_DEBUG, "endpoint \"%s\": check of %s: %s",
                 check->upstream->endpoint_name, ip_format(&probe->ip).text,
                 failure.error ? failure.text : "passed");
    upstream_note_check(check->upstream, &probe->settings->check, &probe->ip, failure,
                        lane_now_ms(check->lane));
    finish_probe(probe);
}

/* The time that this process spent stopped or busy is no evidence about the server. */
static struct failure timed_out(const struct probe *probe, struct failure failure)
{
    if (lane_now_ms(probe->check->lane) > probe->ends_ms + LATE_MS)
        return (struct failure){-ETIMEDOUT, BLAME_LOCAL, "arknetd itself was held up"};
    return failure;
}

static void on_stream(struct watch *watch, uint32_t events)
{
    struct probe *probe = CONTAINER_OF(watch, struct probe, stream.watch);

    if (!probe->settings->udp)
        stream_note(&probe->stream, events);
    branch_finish(&probe->wakeup);
}

static void begin_deadline(struct probe *probe)
{
    struct lane *lane = probe->check->lane;
    uint64_t now_ms = lane_now_ms(lane);

    delay_begin(&probe->deadline, &probe->coroutine, lane,
                probe->ends_ms > now_ms ? probe->ends_ms - now_ms : 0);
}

static bool begin_connect(struct probe *probe)
{
    const struct check *check = probe->check;

    probe->connector = (struct connector){
        .lane = check->lane,
        .share = check->share,
        .sources = &probe->settings->sources,
        .path = check->upstream->address.name,
        .addresses = {probe->ip},
        .count = 1,
        .stream = &probe->stream,
        .ready = on_stream,
    };
    return connector_begin(&probe->connector, &probe->coroutine);
}

static int connect_datagrams(struct probe *probe)
{
    int fd = outgoing_connect(&probe->ip, SOCK_DGRAM, &probe->settings->sources, false);

    if (fd < 0)
        return fd;

    probe->stream.watch.fd = fd;
    return watch_start(probe->check->lane, &probe->stream.watch, EPOLLIN, on_stream);
}

/* Version 2 can say that there is no client. For version 1, receivers may insist on addresses. */
static size_t write_header(const struct probe *probe, char header[PROXY_WRITE_MAX])
{
    const struct group_settings *settings = probe->settings;
    struct proxy_header named = {0};

    if (settings->send_proxy == 0)
        return 0;
    if (settings->send_proxy == 1)
        named = (struct proxy_header){socket_local_address(probe->stream.watch.fd), probe->ip};
    return proxy_write(header, settings->send_proxy, settings->udp ? SOCK_DGRAM : SOCK_STREAM,
                       &named);
}

static struct failure send_datagram(struct probe *probe)
{
    const struct config_bytes *request = &probe->settings->check.send;
    char header[PROXY_WRITE_MAX];
    struct iovec parts[] = {{header, write_header(probe, header)}, {request->bytes, request->size}};

    return failure_of_call(writev(probe->stream.watch.fd, parts, ARRAY_LENGTH(parts)) < 0 ? -errno
                                                                                          : 0);
}

/* A new socket always has room for this much. */
static struct failure send_bytes(struct probe *probe, const char *bytes, size_t size)
{
    bool sent = size == 0 || stream_write(&probe->stream, bytes, size) == size;

    return failure_of_connection(sent ? 0 : -ECONNRESET);
}

static struct failure open_stream(struct probe *probe)
{
    const struct check *check = probe->check;
    struct failure failure = probe->connector.failures[0];
    char header[PROXY_WRITE_MAX];

    if (failure.error == -ETIMEDOUT)
        return timed_out(probe, failure);
    if (!failure.error)
        failure = send_bytes(probe, header, write_header(probe, header));
    if (failure.error || !probe->settings->tls)
        return failure;
    if (!share_take_reserved(check->share, RESOURCE_UPSTREAM_HANDSHAKES))
        return (struct failure){-EAGAIN, BLAME_LOCAL, "too many TLS handshakes are in progress"};
    return failure_of_call(group_settings_start_tls(probe->settings, &probe->stream, check->share,
                                                    check->upstream->endpoint_name,
                                                    &check->upstream->address));
}

static void begin_waiting(struct probe *probe)
{
    branch_begin(&probe->wakeup, &probe->coroutine, NULL);
    begin_deadline(probe);
}

static ssize_t receive_datagram(struct probe *probe, struct failure *failure)
{
    *failure = failure_take_icmp(probe->stream.watch.fd);
    if (failure->error)
        return failure->error;
    ssize_t count = recv(probe->stream.watch.fd, probe->reply, REPLY_BYTES, 0);
    /* An ICMP message that came in between is in the queue, and wakes us again. */
    return count < 0 ? -EAGAIN : count;
}

/* Succeeds once the reply has what is expected. While more may come, the error is -EAGAIN. */
static struct failure read_reply(struct probe *probe)
{
    const struct group_settings *settings = probe->settings;
    const struct config_bytes *expect = &settings->check.expect;

    while (probe->reply_size < REPLY_BYTES) {
        char *end = probe->reply + probe->reply_size;
        size_t room = REPLY_BYTES - probe->reply_size;
        struct failure icmp = {0};
        ssize_t count =
            settings->udp ? receive_datagram(probe, &icmp) : stream_read(&probe->stream, end, room);
        /* A layer may have taken in bytes that held no reply, with more of them waiting. */
        if (count == -EAGAIN && probe->stream.readable)
            watch_rearm(probe->check->lane, &probe->stream.watch, STREAM_EVENTS);
        if (count < 0)
            return icmp.error ? icmp : failure_of_connection((int)count);
        if (count == 0 && !settings->udp)
            break;
        probe->reply_size += (size_t)count;
        if (memmem(probe->reply, probe->reply_size, expect->bytes, expect->size))
            return (struct failure){0};
        if (settings->udp)
            break;
    }
    return failure_of_server("the check got an unexpected reply");
}

static void run_probe(struct coroutine *coroutine)
{
    struct probe *probe = CONTAINER_OF(coroutine, struct probe, coroutine);
    const struct group_settings *settings = probe->settings;
    struct stream *stream = &probe->stream;
    struct failure failure;
    int error;

    COROUTINE (coroutine) {
        if (settings->udp) {
            failure = failure_of_call(connect_datagrams(probe));
        } else {
            if (begin_connect(probe))
                begin_deadline(probe);
            AWAIT_FIRST_OF(coroutine);
            failure = open_stream(probe);
        }
        if (failure.error)
            return conclude(probe, failure);

        while (stream->layer &&
               (error = tls_handshake(stream, probe->check->lane, &probe->wakeup))) {
            if (error != -EAGAIN)
                return conclude(probe, tls_failure(stream, error));
            begin_waiting(probe);
            AWAIT_FIRST_OF(coroutine);
            if (coroutine->first != &probe->wakeup)
                return conclude(probe, timed_out(probe, tls_failure(stream, -ETIMEDOUT)));
        }

        failure = settings->udp
                      ? send_datagram(probe)
                      : send_bytes(probe, settings->check.send.bytes, settings->check.send.size);
        while (!failure.error && settings->check.expect.bytes &&
               (failure = read_reply(probe)).error == -EAGAIN) {
            begin_waiting(probe);
            AWAIT_FIRST_OF(coroutine);
            if (coroutine->first != &probe->wakeup)
                return conclude(
                    probe,
                    timed_out(probe, failure_of_server("the check got no expected reply in time")));
            failure = (struct failure){0};
        }
        conclude(probe, failure);
    }
}

static void start_probe(struct coroutine *coroutine)
{
    struct probe *probe = CONTAINER_OF(coroutine, struct probe, coroutine);

    /* A branch must not finish while its owner is still beginning others. */
    coroutine->body = run_probe;
    delay_begin(&probe->deadline, coroutine, probe->check->lane, 0);
}

/* Without memory or a descriptor to spare, the address keeps its state for this round. */
static void begin_probe(struct check *check, const union ip *ip)
{
    struct probe *probe = calloc(1, sizeof *probe);

    if (!probe || !share_take_reserved(check->share, RESOURCE_DESCRIPTORS)) {
        log_skipped(check, failure_of_call(probe ? -EMFILE : -ENOMEM));
        free(probe);
        return;
    }
    probe->check = check;
    probe->settings = group_settings_hold(check->settings);
    probe->ip = *ip;
    probe->ends_ms = lane_now_ms(check->lane) + probe->settings->check.timeout_ms;
    stream_init(&probe->stream, -1, false);
    branch_begin(&probe->branch, &check->coroutine, close_probe);
    coroutine_start(&probe->coroutine, start_probe);
}

static bool is_being_probed(const struct check *check, const union ip *ip)
{
    LIST_EACH (link, &check->coroutine.branches) {
        const struct branch *branch = CONTAINER_OF(link, struct branch, link);
        if (branch->cancel == close_probe &&
            ip_same_host(&CONTAINER_OF(branch, struct probe, branch)->ip, ip))
            return true;
    }
    return false;
}

static void begin_probes(struct check *check, bool only_first)
{
    struct host hosts[ANSWER_ADDRESSES_MAX];
    unsigned count = upstream_hosts(check->upstream, hosts);

    for (unsigned i = 0; i < count; i++)
        if (!only_first || (!hosts[i].has_verdict && !is_being_probed(check, &hosts[i].ip)))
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
    upstream_release(check->upstream);
    free(check);
}

static bool same_bytes(const struct config_bytes *a, const struct config_bytes *b)
{
    return a->bytes && b->bytes ? a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0
                                : a->bytes == b->bytes;
}

/* Whether a probe in flight asks what a new one would, and ends when a new one would. */
static bool is_same_check(const struct group_settings *a, const struct group_settings *b)
{
    return a->check.interval_ms == b->check.interval_ms &&
           a->check.timeout_ms == b->check.timeout_ms &&
           same_bytes(&a->check.send, &b->check.send) &&
           same_bytes(&a->check.expect, &b->check.expect) && a->udp == b->udp &&
           a->send_proxy == b->send_proxy && !a->tls == !b->tls;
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
