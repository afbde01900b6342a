#include "server/listener.h"

#include "server/binding.h"
#include "server/internal.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 16,
    ACCEPTS_AT_RETIREMENT = 65536, /* a bound on emptying the backlog while more keep coming */
    /* A lane that accepts for itself may get this fraction ahead of the least loaded. */
    LEAD_DIVISOR = 16,
    PAUSE_MS = 100,
    STANDBY_WAIT_MS = 20,
    STANDBY_ACCEPTS = 1024,
    EVICTION_WAIT_MS = 1,
};

static void watch_socket(struct timer *timer);

void listener_target_set(struct listener_target *target, struct listener_target value)
{
    endpoint_hold(value.endpoint);
    endpoint_release(target->endpoint);
    *target = value;
}

static bool target_is_set(const struct listener_target *target)
{
    return target->endpoint || target->service;
}

static struct lane_state *choose_lane(const struct listener *listener)
{
    const struct listener *first = &listener->binding->listeners[0];

    if (listener->keeps_clients)
        return listener->lane_state;

    bool first_is_stuck = listener == listener->binding->standby && listener->turns == first->turns;
    return lane_state_least_loaded(listener->lane_state, first_is_stuck ? first->lane_state : NULL);
}

static void assign(struct listener *listener, struct connection *connection)
{
    struct lane_state *here = listener->lane_state;
    struct lane_state *lane_state = choose_lane(listener);
    const union ip *peer = &connection->client;
    bool proxied = connection->endpoint->config->accept_proxy;

    if (!admission_enter(here, lane_state, connection->endpoint, &connection->admission,
                         PROTOCOL_TCP, peer, proxied ? NULL : peer)) {
        close(connection->fd);
        return;
    }
    endpoint_hold(connection->endpoint);
    if (lane_state == here) {
        here->server->sessions.start_tcp(here, connection);
    } else if (channel_send(lane_state->accepted, connection) < 0) {
        /* Even the least loaded lane is far behind. Serving the client here slows the intake. */
        here->load++;
        lane_state->load--;
        here->server->sessions.start_tcp(here, connection);
    }
}

static void take_client(struct listener *listener, int fd, const union ip *client)
{
    const union ip *address = &listener->binding->spec.address;
    const struct listener_target *serving = &listener->serving;
    bool is_unix = address->sa.sa_family == AF_UNIX;
    struct connection connection = {
        .endpoint = serving->endpoint,
        .listener = listener,
        .fd = fd,
        .listen_port = is_unix ? 0 : ip_port(address),
        .port_offset = serving->port_offset,
        .client = *client,
    };

    if (is_unix || listener->backlog_untuned)
        socket_tune_stream(fd, address->sa.sa_family);
    if (listener->backlog_untuned)
        socket_reset_on_close(fd, serving->endpoint);
    ip_unmap(&connection.client);
    if (serving->service)
        serving->service->accept(serving->service, fd, &connection.client);
    else
        assign(listener, &connection);
}

/* Returns 0, also when the backlog is empty, or the error that makes accepting pointless now. */
static int accept_some(struct listener *listener, unsigned max, bool may_wait)
{
    bool is_unix = listener->binding->spec.address.sa.sa_family == AF_UNIX;

    for (unsigned i = 0; i < max; i++) {
        if (may_wait && eviction_is_awaited(listener->lane_state->shared, NULL))
            return -EINPROGRESS;

        union ip client = {0};
        socklen_t size = is_unix ? sizeof(sa_family_t) : sizeof client;
        int fd = accept4(listener->watch.fd, &client.sa, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0) {
            take_client(listener, fd, &client);
        } else if (errno == EAGAIN) {
            listener->backlog_untuned = false;
            listener->is_behind = false;
            listener->times_emptied++;
            return 0;
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM ||
                   errno == EINVAL || errno == EPERM || errno == EACCES) {
            /* Any other error belongs to the one connection. EINVAL: the socket was shut down. */
            return -errno;
        }
    }
    listener->is_behind = true;
    return 0;
}

static bool has_room_for_more(struct lane_state *here)
{
    unsigned fewest = lane_state_least_loaded(here, NULL)->load;

    return here->load <= fewest + fewest / LEAD_DIVISOR;
}

/* Errors are left for the listener to meet and to report. */
static void accept_for_lane(struct lane_state *here, struct listener *listener,
                            struct listener_target serving)
{
    struct listener own = {
        .binding = listener->binding,
        .lane_state = here,
        .backlog_untuned = listener->backlog_untuned,
        .watch.fd = listener->watch.fd,
        .serving = serving,
        .keeps_clients = true,
    };

    for (unsigned i = 0; i < ACCEPTS_PER_TURN && listener->is_behind && has_room_for_more(here);
         i++)
        if (accept_some(&own, 1, true) < 0 || !own.is_behind)
            listener->is_behind = false;
}

void listener_receive(struct lane_state *here, const struct connection *connection)
{
    struct endpoint *endpoint = endpoint_hold(connection->endpoint);

    here->server->sessions.start_tcp(here, connection);
    accept_for_lane(
        here, connection->listener,
        (struct listener_target){.endpoint = endpoint, .port_offset = connection->port_offset});
    endpoint_release(endpoint);
}

/* Clients wait in the backlog meanwhile. */
static void pause_for(struct listener *listener, uint64_t delay_ms)
{
    watch_stop(listener->lane_state->lane, &listener->watch);
    timer_start(listener->lane_state->lane, &listener->pause, delay_ms, watch_socket);
}

static void back_off(struct listener *listener, int error)
{
    const struct bind_spec *spec = &listener->binding->spec;

    LOG_LIMITED(LOG_LEVEL_WARNING, "cannot take clients on %s for now: %s",
                spec->path ? spec->path : ip_format(&spec->address).text, strerror(-error));
    pause_for(listener, PAUSE_MS);
}

/* Returns false if it has begun a pause. */
static bool accept_or_pause(struct listener *listener, unsigned max)
{
    int error = accept_some(listener, max, listener->serving.endpoint);

    if (error == -EINPROGRESS)
        pause_for(listener, EVICTION_WAIT_MS);
    else if (error)
        back_off(listener, error);
    return !error;
}

static void stand_in_if_needed(struct timer *timer)
{
    struct listener *standby = CONTAINER_OF(timer, struct listener, pause);

    if (standby->times_emptied != standby->binding->listeners[0].times_emptied ||
        accept_or_pause(standby, STANDBY_ACCEPTS))
        watch_socket(timer);
}

/* A client waits. The standby looks away meanwhile, so that not every client wakes lane 0. */
static void give_listener_time(struct listener *standby)
{
    standby->turns = standby->binding->listeners[0].turns;
    standby->times_emptied = standby->binding->listeners[0].times_emptied;
    watch_stop(standby->lane_state->lane, &standby->watch);
    timer_start(standby->lane_state->lane, &standby->pause, STANDBY_WAIT_MS, stand_in_if_needed);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);

    (void)events;
    if (listener->binding->spec.protocol == PROTOCOL_UDP) {
        const struct endpoint *endpoint = listener->serving.endpoint;
        if (endpoint &&
            eviction_is_awaited(listener->lane_state->shared, endpoint->core->udp->ports))
            pause_for(listener, EVICTION_WAIT_MS);
        else
            listener->lane_state->server->sessions.receive_udp(listener);
        return;
    }
    if (listener == listener->binding->standby && listener->serving.endpoint)
        return give_listener_time(listener);
    listener->turns++;
    accept_or_pause(listener, ACCEPTS_PER_TURN);
}

static void watch_socket(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, pause);
    int error = watch_start(listener->lane_state->lane, &listener->watch, EPOLLIN, on_ready);

    if (error)
        back_off(listener, error);
}

void listener_pause(struct listener *listener)
{
    watch_stop(listener->lane_state->lane, &listener->watch);
    timer_cancel(listener->lane_state->lane, &listener->pause);
}

static void retire_if_unused(struct listener *listener)
{
    struct lane_state *lane_state = listener->lane_state;

    if (target_is_set(&listener->serving) || listener->udp_sessions > 0)
        return;
    listener_pause(listener);
    listener->retired = true; /* from here on lane 0 may free it */
    server_request_advance(lane_state->server);
}

/*
 * Sessions inherit this, which saves a call for each. It waits until now because the socket may
 * have been another process's, and it is taken back because the socket may outlive us.
 */
static void choose_close(struct listener *listener, enum listener_close wanted)
{
    if (listener->close == wanted)
        return;
    socket_reset_on_close(listener->watch.fd, wanted == LISTENER_CLOSE_RESETS);
    listener->close = wanted;
    listener->backlog_untuned = true;
}

void listener_apply(struct listener *listener)
{
    const struct binding *binding = listener->binding;
    bool wanted = target_is_set(&binding->wanted);
    bool handed_over = listener->lane_state->server->handed_over;

    /*
     * Clients in the backlog are connected already, and closing the socket would reset them. An
     * inherited socket outlives us, and keeps them for the next start.
     */
    if (!wanted && listener->serving.endpoint && binding->spec.protocol == PROTOCOL_TCP &&
        !binding->inherited_as && !handed_over)
        accept_some(listener, ACCEPTS_AT_RETIREMENT, false);
    /* It went unread while the rest of its group served their last sessions. */
    if (wanted && listener->retired && binding->spec.protocol == PROTOCOL_UDP &&
        binding->spec.reuseport)
        socket_discard(listener->watch.fd);
    if (binding->spec.protocol == PROTOCOL_TCP && !handed_over)
        choose_close(listener,
                     binding->wanted.endpoint ? LISTENER_CLOSE_RESETS : LISTENER_CLOSE_CLEAN);
    listener_target_set(&listener->serving, binding->wanted);
    if (binding->wanted.endpoint)
        listener->proxied = binding->wanted.endpoint->config->accept_proxy;
    if (binding->spec.protocol == PROTOCOL_UDP && binding->wanted.endpoint &&
        binding->wanted.endpoint->config->keep_tos)
        socket_report_tos(listener->watch.fd);
    listener->retired = false;
    listener->was_applied = true;
    if ((wanted || listener->udp_sessions > 0) && !handed_over &&
        !watch_is_active(&listener->watch) && !timer_is_armed(&listener->pause))
        watch_socket(&listener->pause);
    retire_if_unused(listener);
}

void listener_drop_udp_session(struct listener *listener)
{
    listener->udp_sessions--;
    retire_if_unused(listener);
}

void listener_begin_hold(struct listener *listener)
{
    listener->udp_sessions++;
    listener->lane_state->server->holds++;
}

void listener_end_hold(struct listener *listener)
{
    struct lane_state *lane_state = listener->lane_state;

    listener_drop_udp_session(listener);
    if (--lane_state->server->holds == 0 && lane_state->draining)
        server_request_advance(lane_state->server);
}
