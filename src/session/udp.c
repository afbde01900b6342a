#include "session/udp.h"

#include "session/binding.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum {
    DRAIN_QUIET_MS = 1000,
    FIRST_UNPRIVILEGED_PORT = 1024
};

/* Compared and hashed as bytes, so what an address does not use is zero. */
struct flow_key {
    union ip client;
    union ip local;
};

struct udp_session {
    struct session session;
    struct table_entry entry;
    struct flow_key key;
    struct listener *listener;
    struct path to_client;
    struct path to_upstream;
    struct watch upstream; /* its descriptor is -1 for echo */
    uint32_t overflows;
    struct inbox_habit habit;
};

static void flush(struct shard *shard)
{
    outbox_flush(shard->outbox);
    inbox_clear(shard->inbox);
}

static void flush_at_end_of_turn(struct task *task)
{
    struct shard *shard = CONTAINER_OF(task, struct shard, flush);

    shard->flush_deferred = false;
    flush(shard);
}

/* What all sockets of a turn receive is sent together, which makes for fewer calls. */
static int receive(struct shard *shard, int fd, struct inbox_habit *habit,
                   const struct arrival **arrivals)
{
    if (inbox_is_full(shard->inbox))
        flush(shard);
    if (!shard->flush_deferred) {
        shard->small_message_ms = lane_now_ms(shard->lane);
        shard->flush_deferred = true;
        shard->flush.run = flush_at_end_of_turn;
        lane_defer(shard->lane, &shard->flush);
    }
    return inbox_receive(shard->inbox, fd, habit, arrivals);
}

static void drop(const struct session *session, enum drop_reason reason, size_t count, int error)
{
    counter_add(&session->tally->dropped[reason], count);
    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": dropped a datagram of %s: %s",
                session->endpoint->config->name, ip_format(&session->client).text,
                strerror(-error));
}

static void client_path_failed(struct path *path, int error, size_t dropped)
{
    drop(&CONTAINER_OF(path, struct udp_session, to_client)->session, DROP_SEND_FAILED, dropped,
         error);
}

static void upstream_path_failed(struct path *path, int error, size_t dropped)
{
    struct session *session = &CONTAINER_OF(path, struct udp_session, to_upstream)->session;

    if (dropped > 0)
        drop(session, DROP_SEND_FAILED, dropped, error);
    else
        session_log_unreachable(session, error);
}

static void count_run(struct session *session, enum side from, const struct datagram_run *run)
{
    session_count(session, from, run->size);
    counter_add(&session->tally->datagrams[from], datagram_run_count(run));
}

/* The kernel's count only grows, and wraps. */
static uint32_t new_overflows(uint32_t *seen, const struct arrival *arrival)
{
    uint32_t more = arrival->overflows - *seen;

    if (more > INT32_MAX)
        return 0;
    *seen = arrival->overflows;
    return more;
}

static void pass_on(struct udp_session *udp, enum side from, const struct arrival *arrival)
{
    struct session *session = &udp->session;
    bool echo = udp->upstream.fd < 0;

    if (arrival->truncated) {
        drop(session, DROP_TRUNCATED, 1, -EMSGSIZE);
        return;
    }
    count_run(session, from, &arrival->run);
    if (echo)
        count_run(session, SIDE_UPSTREAM, &arrival->run);
    outbox_add(session->shard->outbox,
               from == SIDE_CLIENT && !echo ? &udp->to_upstream : &udp->to_client, &arrival->run);
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    struct udp_session *udp = CONTAINER_OF(watch, struct udp_session, upstream);
    const struct arrival *arrivals;
    int count = receive(udp->session.shard, watch->fd, &udp->habit, &arrivals);

    (void)events;
    if (count < 0 && count != -EAGAIN && count != -EINTR)
        session_log_unreachable(&udp->session, count);
    for (int i = 0; i < count; i++)
        pass_on(udp, SIDE_UPSTREAM, &arrivals[i]);
    if (count > 0 && arrivals[count - 1].overflows != udp->overflows)
        counter_add(&udp->session.tally->dropped[DROP_OVERFLOW],
                    new_overflows(&udp->overflows, &arrivals[count - 1]));
}

static void close_session(struct session *session, enum close_reason reason)
{
    struct udp_session *udp = CONTAINER_OF(session, struct udp_session, session);
    struct shard *shard = session->shard;

    outbox_flush(shard->outbox); /* it may point to our paths */
    watch_close(shard->lane, &udp->upstream);
    table_remove(&shard->flows, &udp->entry);
    listener_drop_udp_session(udp->listener);
    session_finish(session, reason);
    free(udp);
}

static void check_quiet(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    uint64_t quiet_ms = lane_now_ms(session_lane(session)) - session->active_ms;
    uint64_t limit_ms = session->endpoint->config->udp_idle_ms;
    bool draining = session->shard->draining;

    if (draining && (limit_ms == 0 || limit_ms > DRAIN_QUIET_MS))
        limit_ms = DRAIN_QUIET_MS;
    if (limit_ms == 0)
        return;
    if (quiet_ms >= limit_ms)
        close_session(session, draining ? CLOSE_STOPPED : CLOSE_IDLE_TIMEOUT);
    else
        timer_start(session_lane(session), timer, limit_ms - quiet_ms, check_quiet);
}

static void drain(struct session *session)
{
    check_quiet(&session->timer);
}

static const char *state_name(const struct session *session)
{
    (void)session;
    return "open";
}

/* Returns false after closing the session. */
static bool connect_upstream(struct udp_session *udp)
{
    struct session *session = &udp->session;

    session->upstream = endpoint_upstream(session->endpoint, udp->listener->serving.port_offset);
    if (session_would_loop(session, &udp->key.local)) {
        close_session(session, CLOSE_LOOP);
        return false;
    }
    int result =
        socket_connect(&session->upstream, SOCK_DGRAM, &session->endpoint->config->source, false);
    if (result >= 0) {
        udp->upstream.fd = result;
        udp->to_upstream = (struct path){.fd = result, .failed = upstream_path_failed};
        result = watch_start(session_lane(session), &udp->upstream, EPOLLIN, on_upstream);
    }
    if (result < 0) {
        session_log_unreachable(session, result);
        close_session(session, CLOSE_CONNECT_FAILED);
    }
    return result >= 0;
}

static struct udp_session *open_session(struct listener *listener, const struct flow_key *key)
{
    static const struct session_kind kind = {PROTOCOL_UDP, close_session, state_name, drain};
    struct shard *shard = listener->shard;
    struct endpoint *endpoint = listener->serving.endpoint;

    if (!endpoint || !session_admit(shard, shard, endpoint, PROTOCOL_UDP))
        return NULL;
    struct udp_session *udp = calloc(1, sizeof *udp);
    if (udp)
        udp->key = *key;
    if (!udp || table_add(&shard->flows, &udp->entry, &udp->key, sizeof udp->key) < 0) {
        session_refuse(shard, endpoint, PROTOCOL_UDP, REFUSAL_MEMORY);
        session_withdraw(shard, endpoint, PROTOCOL_UDP);
        free(udp);
        return NULL;
    }
    session_begin(&udp->session, &kind, shard, endpoint, &key->client);
    udp->upstream.fd = -1;
    udp->listener = listener;
    listener->udp_sessions++;
    udp->to_client = (struct path){
        .fd = listener->watch.fd,
        .to = &udp->key.client,
        .from = ip_is_wildcard(&listener->binding->site.address) ? &udp->key.local : NULL,
        .failed = client_path_failed,
    };
    if (endpoint->config->udp_idle_ms > 0)
        timer_start(shard->lane, &udp->session.timer, endpoint->config->udp_idle_ms, check_quiet);
    return endpoint->config->echo || connect_upstream(udp) ? udp : NULL;
}

/* Answering these could start an exchange with another service, or ourselves, that never ends. */
static bool echo_must_ignore(const struct listener *listener, const struct arrival *arrival)
{
    uint16_t port = ip_port(&arrival->peer);

    return port < FIRST_UNPRIVILEGED_PORT || listener->shard->server->udp_ports[port] ||
           ip_is_group(&arrival->peer) || ip_is_group(&listener->binding->site.address);
}

/* For what belongs to no session. */
static void count_drops(struct listener *listener, enum drop_reason reason, size_t count)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    if (endpoint)
        counter_add(&account_tally(endpoint->account, listener->shard->index, PROTOCOL_UDP)
                         ->dropped[reason],
                    count);
}

static struct udp_session *session_for(struct listener *listener, const struct arrival *arrival)
{
    struct flow_key key = {.client = arrival->peer, .local = listener->binding->site.address};

    if (arrival->local.sa.sa_family != AF_UNSPEC) {
        key.local = arrival->local;
        ip_set_port(&key.local, ip_port(&listener->binding->site.address));
    }
    struct table_entry *entry = table_find(&listener->shard->flows, &key, sizeof key);
    struct udp_session *udp = entry ? CONTAINER_OF(entry, struct udp_session, entry) : NULL;
    const struct endpoint *endpoint = udp ? udp->session.endpoint : listener->serving.endpoint;

    if (endpoint && endpoint->config->echo &&
        (arrival->to_group || (!udp && echo_must_ignore(listener, arrival)))) {
        count_drops(listener, DROP_IGNORED, datagram_run_count(&arrival->run));
        return NULL;
    }
    if (!udp && !(udp = open_session(listener, &key)))
        count_drops(listener, DROP_REFUSED, datagram_run_count(&arrival->run));
    return udp;
}

void udp_serve(struct listener *listener)
{
    const struct arrival *arrivals;
    int count = receive(listener->shard, listener->watch.fd, &(struct inbox_habit){0}, &arrivals);

    for (int i = 0; i < count; i++) {
        struct udp_session *udp = session_for(listener, &arrivals[i]);
        if (udp)
            pass_on(udp, SIDE_CLIENT, &arrivals[i]);
    }
    if (count > 0 && arrivals[count - 1].overflows != listener->overflows)
        count_drops(listener, DROP_OVERFLOW,
                    new_overflows(&listener->overflows, &arrivals[count - 1]));
}
