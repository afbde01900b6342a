#include "session/listener.h"

#include "session/setup.h"
#include "session/udp.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 16,
    ACCEPTS_AT_RETIREMENT = 65536, /* a bound on emptying the backlog while more keep coming */
    PAUSE_MS = 100,
};

static void watch_socket(struct timer *timer);

int listener_open(struct shard *shard, enum protocol protocol, const union ip *address,
                  const char *path, bool reuseport, struct listener **listener)
{
    if (protocol == PROTOCOL_UDP && shard_enable_udp(shard) < 0)
        return -ENOMEM;
    struct listener *opened = calloc(1, sizeof *opened);
    if (!opened)
        return -ENOMEM;

    int fd = address->sa.sa_family == AF_UNIX
                 ? socket_listen_unix(path, &opened->file)
                 : socket_listen(address, protocol == PROTOCOL_TCP ? SOCK_STREAM : SOCK_DGRAM,
                                 reuseport);
    if (fd < 0) {
        free(opened);
        return fd;
    }
    opened->shard = shard;
    opened->protocol = protocol;
    opened->address = *address;
    opened->watch.fd = fd;
    list_insert(&shard->server->listeners, &opened->link);
    budget_give(&shard->server->budget, -1);
    *listener = opened;
    return 0;
}

void listener_close(struct listener *listener)
{
    socket_file_remove(&listener->file);
    close(listener->watch.fd);
    budget_give(&listener->shard->server->budget, 1);
    list_remove(&listener->link);
    endpoint_release(listener->wanted.endpoint);
    free(listener);
}

static void set_destination(struct destination *destination, struct destination value)
{
    endpoint_hold(value.endpoint);
    endpoint_release(destination->endpoint);
    *destination = value;
}

void listener_want(struct listener *listener, struct endpoint *endpoint, uint16_t port_offset)
{
    set_destination(&listener->wanted, (struct destination){endpoint, port_offset});
}

/* A listener on a session lane keeps its sessions; only lane 0 hands them out. */
static void hand_over(struct listener *listener, const struct connection *connection)
{
    struct shard *here = listener->shard;
    struct shard *shard = here == here->server->shards[0] ? shard_least_loaded(here) : here;

    if (!session_admit(shard, connection->endpoint, PROTOCOL_TCP)) {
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

/* Returns 0, also when the backlog is empty, or the error that makes accepting pointless now. */
static int accept_some(struct listener *listener, unsigned most)
{
    bool is_unix = listener->address.sa.sa_family == AF_UNIX;

    for (unsigned i = 0; i < most; i++) {
        struct connection connection = {
            .endpoint = listener->serving.endpoint,
            .listen_port = is_unix ? 0 : ip_port(&listener->address),
            .port_offset = listener->serving.port_offset,
        };
        socklen_t size = is_unix ? sizeof(sa_family_t) : sizeof connection.client;

        connection.fd =
            accept4(listener->watch.fd, &connection.client.sa, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (connection.fd >= 0 && is_unix)
            socket_tune_stream(connection.fd, AF_UNIX);
        if (connection.fd >= 0)
            hand_over(listener, &connection);
        else if (errno == EAGAIN)
            break;
        /* Any other error belongs to the one connection. EINVAL: the socket was shut down. */
        else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM ||
                 errno == EINVAL || errno == EPERM || errno == EACCES)
            return -errno;
    }
    return 0;
}

/* Clients wait in the backlog meanwhile. */
static void pause_listener(struct listener *listener, int error)
{
    LOG_LIMITED(LOG_LEVEL_WARNING, "cannot take clients on %s for now: %s",
                listener->file.path ? listener->file.path : ip_format(&listener->address).text,
                strerror(-error));
    watch_stop(listener->shard->lane, &listener->watch);
    timer_start(listener->shard->lane, &listener->pause, PAUSE_MS, watch_socket);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);

    (void)events;
    if (listener->protocol == PROTOCOL_UDP) {
        udp_serve(listener);
        return;
    }
    int error = accept_some(listener, ACCEPTS_PER_TURN);
    if (error)
        pause_listener(listener, error);
}

static void watch_socket(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, pause);
    int error = watch_start(listener->shard->lane, &listener->watch, EPOLLIN, on_ready);

    if (error)
        pause_listener(listener, error);
}

static void retire_if_unused(struct listener *listener)
{
    struct shard *shard = listener->shard;

    if (listener->serving.endpoint || listener->udp_sessions > 0)
        return;
    watch_stop(shard->lane, &listener->watch);
    timer_cancel(shard->lane, &listener->pause);
    listener->retired = true; /* from here on lane 0 may free it */
    server_request_review(shard->server);
}

void listener_apply(struct listener *listener)
{
    bool wanted = listener->wanted.endpoint != NULL;

    /* Clients in the backlog are connected already, and closing the socket would reset them. */
    if (!wanted && listener->serving.endpoint && listener->protocol == PROTOCOL_TCP)
        accept_some(listener, ACCEPTS_AT_RETIREMENT);
    set_destination(&listener->serving, listener->wanted);
    listener->retired = false;
    if (wanted && !watch_is_active(&listener->watch) && listener->pause.due_ms == 0)
        watch_socket(&listener->pause);
    retire_if_unused(listener);
}

void listener_drop_udp_session(struct listener *listener)
{
    listener->udp_sessions--;
    retire_if_unused(listener);
}
