#include "upstream/check/probe.h"

#include "net/outgoing.h"
#include "net/proxy_protocol.h"
#include "net/socket.h"
#include "upstream/check/probe_kind.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

enum {
    LATE_MS = 100, /* a deadline that is handled later than this shows that we were held up */
};

static void (*const kinds[])(struct coroutine *coroutine) = {
    [CONFIG_PROBE_STEPS] = probe_run_steps,
    [CONFIG_PROBE_HTTP] = probe_run_http,
    [CONFIG_PROBE_DNS] = probe_run_dns,
};

static void close_probe(struct branch *branch)
{
    struct probe *probe = CONTAINER_OF(branch, struct probe, branch);

    coroutine_abandon(&probe->coroutine);
    stream_close(&probe->stream, probe->request.lane, false);
    share_give(probe->request.share, RESOURCE_DESCRIPTORS, 1);
    group_settings_release(probe->request.settings);
    free(probe);
}

void probe_report(struct probe *probe, struct failure failure)
{
    if (!probe->has_reported)
        probe->request.report(&probe->request, failure);
    probe->has_reported = true;
}

void probe_conclude(struct probe *probe, struct failure failure)
{
    probe_report(probe, failure);
    branch_finish(&probe->branch); /* which may begin the next round */
    close_probe(&probe->branch);
}

/* The time that this process spent stopped or busy is no evidence about the server. */
struct failure probe_blame_time_out(const struct probe *probe, struct failure failure)
{
    if (lane_now_ms(probe->request.lane) > probe->ends_ms + LATE_MS)
        return (struct failure){-ETIMEDOUT, BLAME_LOCAL, "arknetd itself was held up"};
    return failure;
}

static void on_stream(struct watch *watch, uint32_t events)
{
    struct probe *probe = CONTAINER_OF(watch, struct probe, stream.watch);

    if (!probe_is_udp(probe))
        stream_note(&probe->stream, events);
    branch_finish(&probe->wakeup);
}

static void begin_deadline(struct probe *probe)
{
    struct lane *lane = probe->request.lane;
    uint64_t now_ms = lane_now_ms(lane);

    delay_begin(&probe->deadline, &probe->coroutine, lane, MAX(probe->ends_ms, now_ms) - now_ms);
}

void probe_begin_waiting(struct probe *probe)
{
    branch_begin(&probe->wakeup, &probe->coroutine, NULL);
    begin_deadline(probe);
}

/* Version 2 can say that there is no client. For version 1, receivers may insist on addresses. */
static size_t write_header(const struct probe *probe, char header[PROXY_WRITE_MAX])
{
    unsigned version = probe->request.settings->send_proxy;
    struct proxy_header named = {0};

    if (version == 0 || probe->config->port > 0)
        return 0;
    if (version == 1)
        named = (struct proxy_header){socket_local_address(probe->stream.watch.fd), probe->target};
    return proxy_write(header, version, probe_is_udp(probe) ? SOCK_DGRAM : SOCK_STREAM, &named);
}

static struct failure send_datagram(struct probe *probe, const void *bytes, size_t size)
{
    char header[PROXY_WRITE_MAX];
    struct iovec parts[] = {{header, write_header(probe, header)}, {(void *)bytes, size}};
    ssize_t count = writev(probe->stream.watch.fd, parts, ARRAY_LENGTH(parts));

    return failure_of_call(count < 0 ? -errno : 0);
}

/* A socket has room for all that a probe sends, so nothing waits to write. */
struct failure probe_send(struct probe *probe, const void *bytes, size_t size)
{
    if (probe_is_udp(probe))
        return send_datagram(probe, bytes, size);
    if (size == 0 || stream_write(&probe->stream, bytes, size) == size)
        return (struct failure){0};
    return probe->stream.fault == STREAM_OK
               ? failure_of_server("the server does not take what the check sends")
               : failure_of_connection(-ECONNRESET);
}

static struct failure receive_datagram(struct probe *probe, void *buffer, size_t size,
                                       size_t *count)
{
    struct failure icmp = failure_take_icmp(probe->stream.watch.fd);

    if (icmp.error)
        return icmp;
    ssize_t result = recv(probe->stream.watch.fd, buffer, size, 0);
    *count = (size_t)MAX(result, 0);
    /* An ICMP message that came in between is in the queue, and wakes us again. */
    return failure_of_connection(result < 0 ? -EAGAIN : 0);
}

struct failure probe_receive(struct probe *probe, void *buffer, size_t size, size_t *count)
{
    size_t allowed = ((size_t)PROBE_READ_KIB << 10) - probe->read_size;

    *count = 0;
    if (probe_is_udp(probe))
        return receive_datagram(probe, buffer, size, count);
    if (allowed == 0)
        return failure_of_server("no expected reply in the first 64 KiB");

    ssize_t result = stream_read(&probe->stream, buffer, MIN(size, allowed));
    /* A layer may have taken in bytes that held no reply, with more of them waiting. */
    if (result == -EAGAIN && probe->stream.readable)
        watch_rearm(probe->request.lane, &probe->stream.watch, STREAM_EVENTS);
    *count = (size_t)MAX(result, 0);
    probe->read_size += *count;
    return failure_of_connection((int)MIN(result, 0));
}

void probe_drop_held(struct probe *probe, size_t size)
{
    probe->held_size -= size;
    memmove(probe->held, probe->held + size, probe->held_size);
}

static bool begin_connect(struct probe *probe)
{
    const struct probe_request *request = &probe->request;

    probe->connector = (struct connector){
        .lane = request->lane,
        .share = request->share,
        .outgoing = group_settings_outgoing(request->settings, NULL),
        .path = request->upstream->address.name,
        .addresses = {probe->target},
        .count = 1,
        .stream = &probe->stream,
        .ready = on_stream,
    };
    return connector_begin(&probe->connector, &probe->coroutine);
}

static int connect_datagrams(struct probe *probe)
{
    struct outgoing outgoing = group_settings_outgoing(probe->request.settings, NULL);
    int fd = outgoing_connect(&probe->target, SOCK_DGRAM, &outgoing, false);

    if (fd < 0)
        return fd;

    probe->stream.watch.fd = fd;
    return watch_start(probe->request.lane, &probe->stream.watch, EPOLLIN, on_stream);
}

/* By check.tls, or else as a session would, unless the check goes to another port. */
static struct failure start_tls(struct probe *probe)
{
    const struct probe_request *request = &probe->request;
    const struct probe_config *config = probe->config;
    const struct address *address = &request->upstream->address;
    bool as_sessions = !config->has_tls_key && config->port == 0;
    struct ssl_ctx_st *context = as_sessions ? request->settings->tls : config->tls;
    const char *name = as_sessions ? request->settings->tls_server_name : config->tls_server_name;

    if (!context)
        return (struct failure){0};
    if (!share_take_reserved(request->share, RESOURCE_UPSTREAM_HANDSHAKES))
        return (struct failure){-EAGAIN, BLAME_LOCAL, "too many TLS handshakes are in progress"};
    if (!name && address->kind != ADDRESS_UNIX)
        name = address->name;
    return failure_of_call(tls_connect(&probe->stream, request->share, context,
                                       request->upstream->endpoint_name, name, &probe->target));
}

static struct failure open_stream(struct probe *probe)
{
    struct failure failure = probe->connector.failures[0];
    char header[PROXY_WRITE_MAX];

    if (failure.error == -ETIMEDOUT)
        return probe_blame_time_out(probe, failure);
    if (!failure.error)
        failure = probe_send(probe, header, write_header(probe, header));
    return failure.error ? failure : start_tls(probe);
}

static void run_connect(struct coroutine *coroutine)
{
    struct probe *probe = CONTAINER_OF(coroutine, struct probe, coroutine);
    struct stream *stream = &probe->stream;
    struct failure failure;
    int error;

    COROUTINE (coroutine) {
        /* A branch must not finish while its owner is still beginning others. */
        delay_begin(&probe->deadline, coroutine, probe->request.lane, 0);
        AWAIT_ALL_OF(coroutine);

        if (probe_is_udp(probe)) {
            failure = failure_of_call(connect_datagrams(probe));
        } else {
            if (begin_connect(probe))
                begin_deadline(probe);
            AWAIT_FIRST_OF(coroutine);
            failure = open_stream(probe);
        }
        if (failure.error)
            return probe_conclude(probe, failure);

        while (probe_uses_tls(probe) &&
               (error = tls_handshake(stream, probe->request.lane, &probe->wakeup))) {
            if (error != -EAGAIN)
                return probe_conclude(probe, tls_failure(stream, error));
            probe_begin_waiting(probe);
            AWAIT_FIRST_OF(coroutine);
            if (probe_has_timed_out(probe))
                return probe_conclude(probe,
                                      probe_blame_time_out(probe, tls_failure(stream, -ETIMEDOUT)));
        }
        coroutine_start(coroutine, kinds[probe->config->kind]);
    }
}

int probe_begin(const struct probe_request *request)
{
    const struct check_config *check = &request->settings->check;
    struct probe *probe = calloc(1, sizeof *probe);

    if (!probe)
        return -ENOMEM;
    if (!share_take_reserved(request->share, RESOURCE_DESCRIPTORS)) {
        free(probe);
        return -EMFILE;
    }
    probe->request = *request;
    group_settings_hold(request->settings);
    probe->config = check_config_probe(check);
    probe->target = request->ip;
    if (probe->config->port > 0)
        ip_set_port(&probe->target, (uint16_t)probe->config->port);
    probe->ends_ms = lane_now_ms(request->lane) + check->timeout_ms;
    stream_init(&probe->stream, -1, false);
    branch_begin(&probe->branch, request->owner, close_probe);
    coroutine_start(&probe->coroutine, run_connect);
    return 0;
}

bool probe_is_pending(const struct coroutine *owner, const union ip *ip)
{
    LIST_EACH (link, &owner->branches) {
        const struct branch *branch = CONTAINER_OF(link, struct branch, link);
        if (branch->cancel != close_probe)
            continue;
        const struct probe *probe = CONTAINER_OF(branch, struct probe, branch);
        if (!probe->has_reported && ip_same_host(&probe->request.ip, ip))
            return true;
    }
    return false;
}
