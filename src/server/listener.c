#include "server/listener.h"

#include "server/binding.h"
#include "session/tcp/setup.h"
#include "session/udp/dispatch.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 16,
    ACCEPTS_AT_RETIREMENT = 65536, /* a bound on emptying the backlog while more keep coming */
    PAUSE_MS = 100,
};

static void watch_socket(struct timer *timer);

void destination_set(struct destination *destination, struct destination value)
{
    endpoint_hold(value.endpoint);
    endpoint_release(destination->endpoint);
    *destination = value;
}

static bool leads_anywhere(const struct destination *destination)
{
    return destination->endpoint || destination->service;
}

/* A listener on a session lane keeps its sessions; only lane 0 hands them out. */
static void assign(struct listener *listener, struct connection *connection)
{
    struct shard *here = listener->shard;
    struct shard *shard = here == here->server->shards[0] ? shard_least_loaded(here) : here;
    const union ip *peer = &connection->client;
    bool proxied = connection->ticket.endpoint->config->accept_proxy;

    if (!admission_enter(here, shard, &connection->ticket, PROTOCOL_TCP, peer,
                         proxied ? NULL : peer)) {
        socket_prepare_reset(connection->fd);
        close(connection->fd);
    } else if (shard == here) {
        setup_start(here, connection);
    } else if (channel_send(shard->arrivals, connection) < 0) {
        /* Even the least loaded lane is far behind. Serving the client here slows the intake. */
        here->load++;
        shard->load--;
        setup_start(here, connection);
    }
}

static void take_client(struct listener *listener, int fd, const union ip *client)
{
    const union ip *address = &listener->binding->site.address;
    const struct destination *serving = &listener->serving;
    bool is_unix = address->sa.sa_family == AF_UNIX;
    struct connection connection = {
        .ticket.endpoint = serving->endpoint,
        .fd = fd,
        .listen_port = is_unix ? 0 : ip_port(address),
        .port_offset = serving->port_offset,
        .client = *client,
    };

    if (is_unix || listener->backlog_untuned)
        socket_tune_stream(fd, address->sa.sa_family);
    ip_unmap(&connection.client);
    if (serving->service)
        serving->service->accept(serving->service, fd, &connection.client);
    else
        assign(listener, &connection);
}

/* Returns 0, also when the backlog is empty, or the error that makes accepting pointless now. */
static int accept_some(struct listener *listener, unsigned most)
{
    bool is_unix = listener->binding->site.address.sa.sa_family == AF_UNIX;

    for (unsigned i = 0; i < most; i++) {
        union ip client = {0};
        socklen_t size = is_unix ? sizeof(sa_family_t) : sizeof client;
        int fd = accept4(listener->watch.fd, &client.sa, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd >= 0) {
            take_client(listener, fd, &client);
        } else if (errno == EAGAIN) {
            listener->backlog_untuned = false;
            break;
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM ||
                   errno == EINVAL || errno == EPERM || errno == EACCES) {
            /* Any other error belongs to the one connection. EINVAL: the socket was shut down. */
            return -errno;
        }
    }
    return 0;
}

/* Clients wait in the backlog meanwhile. */
static void back_off(struct listener *listener, int error)
{
    const struct site *site = &listener->binding->site;

    LOG_LIMITED(LOG_LEVEL_WARNING, "cannot take clients on %s for now: %s",
                site->path ? site->path : ip_format(&site->address).text, strerror(-error));
    watch_stop(listener->shard->lane, &listener->watch);
    timer_start(listener->shard->lane, &listener->pause, PAUSE_MS, watch_socket);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);

    (void)events;
    if (listener->binding->site.protocol == PROTOCOL_UDP) {
        udp_serve(listener);
        return;
    }
    int error = accept_some(listener, ACCEPTS_PER_TURN);
    if (error)
        back_off(listener, error);
}

static void watch_socket(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, pause);
    int error = watch_start(listener->shard->lane, &listener->watch, EPOLLIN, on_ready);

    if (error)
        back_off(listener, error);
}

void listener_pause(struct listener *listener)
{
    watch_stop(listener->shard->lane, &listener->watch);
    timer_cancel(listener->shard->lane, &listener->pause);
}

static void retire_if_unused(struct listener *listener)
{
    struct shard *shard = listener->shard;

    if (leads_anywhere(&listener->serving) || listener->udp_sessions > 0)
        return;
    listener_pause(listener);
    listener->retired = true; /* from here on lane 0 may free it */
    server_request_review(shard->server);
}

void listener_apply(struct listener *listener)
{
    const struct binding *binding = listener->binding;
    bool wanted = leads_anywhere(&binding->wanted);
    bool handed_over = listener->shard->server->handed_over;

    /*
     * Clients in the backlog are connected already, and closing the socket would reset them. An
     * inherited socket outlives us, and keeps them for the next start.
     */
    if (!wanted && listener->serving.endpoint && binding->site.protocol == PROTOCOL_TCP &&
        !binding->inherited_as && !handed_over)
        accept_some(listener, ACCEPTS_AT_RETIREMENT);
    /* It went unread while the rest of its group served their last sessions. */
    if (wanted && listener->retired && binding->site.protocol == PROTOCOL_UDP &&
        binding->site.reuseport)
        socket_discard(listener->watch.fd, 0);
    destination_set(&listener->serving, binding->wanted);
    if (binding->wanted.endpoint)
        listener->proxied = binding->wanted.endpoint->config->accept_proxy;
    listener->retired = false;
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
