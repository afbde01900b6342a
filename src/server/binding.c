#include "server/binding.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static struct shard *choose_home(struct server *server, enum protocol protocol)
{
    unsigned choices = server_session_lanes(server);

    /* With one session lane there is nothing for lane 0 to decide, and a hop to be saved. */
    if (protocol == PROTOCOL_TCP)
        return server->shards[choices == 1 ? server->first_session_shard : 0];
    return server->shards[server->first_session_shard + server->next_udp_shard++ % choices];
}

static struct binding *create(struct server *server, const struct site *site, unsigned sockets)
{
    struct binding *binding = calloc(1, sizeof *binding + sockets * sizeof(struct listener));

    if (binding) {
        binding->site = *site;
        list_insert(&server->bindings, &binding->link);
    }
    return binding;
}

/* Leaves the descriptor to the caller on failure. */
static int add_listener(struct binding *binding, struct shard *shard, int fd)
{
    struct server *server = shard->server;

    if (binding->site.protocol == PROTOCOL_UDP) {
        if (shard_enable_udp(shard) < 0)
            return -ENOMEM;
        server->udp_ports[ip_port(&binding->site.address)]++;
    }
    binding->listeners[binding->listener_count++] =
        (struct listener){.binding = binding, .shard = shard, .watch.fd = fd};
    server->listener_count++;
    budget_give(&server->budget, -1);
    return 0;
}

static int bind_listener(struct binding *binding, struct shard *shard, bool beside)
{
    struct site *site = &binding->site;
    int type = site->protocol == PROTOCOL_TCP ? SOCK_STREAM : SOCK_DGRAM;
    int fd = site->path ? socket_listen_unix(site->path, site->is_private, &binding->file)
                        : socket_listen(&site->address, type, site->reuseport || beside);
    if (fd < 0)
        return fd;

    site->path = binding->file.path;
    int error = add_listener(binding, shard, fd);
    if (error)
        close(fd);
    return error;
}

int binding_open(struct server *server, const struct site *site, struct shard *home, bool beside,
                 struct binding **binding)
{
    unsigned count = site->reuseport ? server_session_lanes(server) : 1;
    struct binding *opened = create(server, site, count);
    int error = 0;

    if (!opened)
        return -ENOMEM;
    if (!home && !site->reuseport)
        home = choose_home(server, site->protocol);
    for (unsigned i = 0; i < count && !error; i++)
        error = bind_listener(
            opened, site->reuseport ? server->shards[server->first_session_shard + i] : home,
            beside);
    if (error) {
        binding_close(opened);
        return error;
    }
    if (beside)
        binding_share(opened, false);
    *binding = opened;
    return 0;
}

/* UDP sockets of one port share a lane, since sessions of a wildcard may arrive on another. */
static struct shard *heir_of(struct server *server, const struct site *site, unsigned member)
{
    unsigned offset = site->protocol == PROTOCOL_UDP ? ip_port(&site->address) : 0;

    if (site->is_private)
        return server->shards[0];
    if (site->protocol == PROTOCOL_TCP && !site->reuseport)
        return choose_home(server, PROTOCOL_TCP);
    return server
        ->shards[server->first_session_shard + (offset + member) % server_session_lanes(server)];
}

static int copy_names(struct binding *binding, const struct bequest *bequest)
{
    if (*bequest->name && !(binding->inherited_as = strdup(bequest->name)))
        return -ENOMEM;
    if (binding->site.address.sa.sa_family != AF_UNIX)
        return 0;
    int error = socket_file_borrow(bequest->fds[0], &binding->file);
    binding->file.device = bequest->device;
    binding->file.inode = bequest->inode;
    binding->site.path = binding->file.path;
    return error;
}

int binding_inherit(struct server *server, const struct bequest *bequest, struct binding **binding)
{
    struct site site = {.reuseport = bequest->reuseport, .is_private = bequest->is_private};
    int type = socket_adopt_listener(bequest->fds[0], &site.address);
    if (type < 0)
        return type;

    /* A UDP group cannot grow: the kernel would send its clients to other members. */
    site.protocol = type == SOCK_STREAM ? PROTOCOL_TCP : PROTOCOL_UDP;
    unsigned count = site.reuseport && type == SOCK_STREAM
                         ? MAX(bequest->count, server_session_lanes(server))
                         : bequest->count;
    struct binding *made = create(server, &site, count);
    if (!made)
        return -ENOMEM;

    int error = copy_names(made, bequest);
    for (unsigned i = 0; i < bequest->count && !error; i++)
        error = add_listener(made, heir_of(server, &site, i), bequest->fds[i]);
    if (error) {
        socket_file_disown(&made->file);
        binding_close(made);
        return error;
    }
    made->room = count;
    *binding = made;
    return 0;
}

void binding_grow(struct binding *binding)
{
    struct server *server = binding->listeners[0].shard->server;

    while (binding->wanted.endpoint && binding->listener_count < binding->room &&
           bind_listener(binding, heir_of(server, &binding->site, binding->listener_count),
                         false) == 0)
        continue;
}

void binding_share(const struct binding *binding, bool shared)
{
    if (!binding->site.reuseport && !binding->inherited_as)
        socket_share_port(binding->listeners[0].watch.fd, shared);
}

bool binding_is_retired(const struct binding *binding)
{
    for (unsigned i = 0; i < binding->listener_count; i++)
        if (!binding->listeners[i].retired)
            return false;
    return true;
}

void binding_close(struct binding *binding)
{
    socket_file_remove(&binding->file);
    for (unsigned i = 0; i < binding->listener_count; i++) {
        struct server *server = binding->listeners[i].shard->server;

        close(binding->listeners[i].watch.fd);
        budget_give(&server->budget, 1);
        server->listener_count--;
        if (binding->site.protocol == PROTOCOL_UDP)
            server->udp_ports[ip_port(&binding->site.address)]--;
    }
    list_remove(&binding->link);
    endpoint_release(binding->wanted.endpoint);
    free(binding->inherited_as);
    free(binding);
}
