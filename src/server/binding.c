#include "server/binding.h"

#include "server/internal.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/*
 * A stop and an upgrade visit the lanes in order. With TCP listeners on the first session lane, no
 * connection is handed to a lane that such a visit has left already.
 */
static struct lane_state *choose_lane(struct server *server, enum protocol protocol)
{
    return server_session_lane(server, protocol == PROTOCOL_TCP ? 0 : server->next_udp_lane++);
}

/* Whether other lanes could serve the clients while the listener's lane is held up. */
static bool needs_standby(const struct server *server, const struct bind_spec *spec)
{
    return spec->protocol == PROTOCOL_TCP && !spec->reuseport && server_session_lanes(server) > 1;
}

static struct binding *create(struct server *server, const struct bind_spec *spec, unsigned sockets)
{
    size_t listeners = sockets + needs_standby(server, spec);
    struct binding *binding = calloc(1, sizeof *binding + listeners * sizeof(struct listener));

    if (binding) {
        binding->spec = *spec;
        list_insert(&server->bindings, &binding->link);
    }
    return binding;
}

/* Leaves the descriptor to the caller on failure. */
static int add_listener(struct binding *binding, struct lane_state *lane_state, int fd)
{
    struct server *server = lane_state->server;

    if (binding->spec.protocol == PROTOCOL_UDP) {
        if (lane_state_enable_udp(lane_state) < 0)
            return -ENOMEM;
        server->shared.udp_ports[ip_port(&binding->spec.address)]++;
        if (socket_has_small_buffer(fd) && !server->told_of_small_buffers) {
            log_line(
                LOG_LEVEL_INFO,
                "UDP sockets get small buffers, so a burst can lose datagrams; " BUFFER_REMEDY);
            server->told_of_small_buffers = true;
        }
    }
    binding->listeners[binding->listener_count++] =
        (struct listener){.binding = binding,
                          .lane_state = lane_state,
                          .watch.fd = fd,
                          .keeps_clients = binding->spec.reuseport};
    if (needs_standby(server, &binding->spec) && lane_state->index > 0) {
        binding->standby = &binding->listeners[1];
        *binding->standby = (struct listener){
            .binding = binding, .lane_state = server->lane_states[0], .watch.fd = fd};
    }
    server->listener_count++;
    quota_charge(&server->shared.quotas, RESOURCE_DESCRIPTORS, 1);
    return 0;
}

static int bind_listener(struct binding *binding, struct lane_state *lane_state, bool beside)
{
    struct bind_spec *spec = &binding->spec;
    int type = spec->protocol == PROTOCOL_TCP ? SOCK_STREAM : SOCK_DGRAM;
    int fd =
        spec->path
            ? socket_listen_unix(spec->path, spec->is_private, &binding->file)
            : socket_listen(&spec->address, type,
                            (struct listen_options){spec->reuseport || beside, spec->freebind});
    if (fd < 0)
        return fd;

    spec->path = binding->file.path;
    int error = add_listener(binding, lane_state, fd);
    if (error)
        close(fd);
    return error;
}

int binding_open(struct server *server, const struct bind_spec *spec, struct lane_state *owner,
                 bool beside, struct binding **binding)
{
    unsigned count = spec->reuseport ? server_session_lanes(server) : 1;
    struct binding *opened = create(server, spec, count);
    int error = 0;

    if (!opened)
        return -ENOMEM;
    if (!owner && !spec->reuseport)
        owner = choose_lane(server, spec->protocol);
    for (unsigned i = 0; i < count && !error; i++)
        error =
            bind_listener(opened, spec->reuseport ? server_session_lane(server, i) : owner, beside);
    if (error) {
        binding_close(opened);
        return error;
    }
    if (beside)
        binding_share(opened, false);
    *binding = opened;
    return 0;
}

/* An address stays with an older wildcard of its port, whose sessions arrive on its socket. */
static unsigned first_lane_for_inherited_udp(struct server *server, const union ip *address)
{
    uint16_t *wildcard =
        &server->wildcard_lanes[address->sa.sa_family == AF_INET6][ip_port(address)];

    if (*wildcard > 0)
        return *wildcard - 1U;

    unsigned number = server->next_udp_lane++ % server_session_lanes(server);
    if (ip_is_wildcard(address))
        *wildcard = (uint16_t)(number + 1);
    return number;
}

static struct lane_state *lane_for_inherited(struct server *server, const struct bind_spec *spec,
                                             unsigned number)
{
    if (spec->is_private)
        return server->lane_states[0];
    if (spec->protocol == PROTOCOL_TCP && !spec->reuseport)
        return choose_lane(server, PROTOCOL_TCP);
    return server_session_lane(server, number);
}

static int copy_names(struct binding *binding, const struct inherited_sockets *inherited)
{
    if (*inherited->name && !(binding->inherited_as = strdup(inherited->name)))
        return -ENOMEM;
    if (binding->spec.address.sa.sa_family != AF_UNIX)
        return 0;
    int error = socket_file_borrow(inherited->fds[0], &binding->file);
    binding->file.device = inherited->device;
    binding->file.inode = inherited->inode;
    binding->spec.path = binding->file.path;
    return error;
}

int binding_inherit(struct server *server, const struct inherited_sockets *inherited,
                    struct binding **binding)
{
    struct bind_spec spec = {.reuseport = inherited->reuseport,
                             .is_private = inherited->is_private};
    int type = socket_adopt_listener(inherited->fds[0], &spec.address);
    if (type < 0)
        return type;

    /* A UDP group cannot grow: the kernel would send its clients to other members. */
    spec.protocol = type == SOCK_STREAM ? PROTOCOL_TCP : PROTOCOL_UDP;
    unsigned count = spec.reuseport && type == SOCK_STREAM
                         ? MAX(inherited->count, server_session_lanes(server))
                         : inherited->count;
    struct binding *made = create(server, &spec, count);
    if (!made)
        return -ENOMEM;

    unsigned first = type == SOCK_DGRAM ? first_lane_for_inherited_udp(server, &spec.address) : 0;
    int error = copy_names(made, inherited);
    for (unsigned i = 0; i < inherited->count && !error; i++)
        error = add_listener(made, lane_for_inherited(server, &spec, first + i), inherited->fds[i]);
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
    struct server *server = binding->listeners[0].lane_state->server;

    while (binding->wanted.endpoint && binding->listener_count < binding->room &&
           bind_listener(binding,
                         lane_for_inherited(server, &binding->spec, binding->listener_count),
                         false) == 0)
        continue;
}

void binding_share(const struct binding *binding, bool shared)
{
    if (!binding->spec.reuseport && !binding->inherited_as)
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
        struct server *server = binding->listeners[i].lane_state->server;

        close(binding->listeners[i].watch.fd);
        quota_charge(&server->shared.quotas, RESOURCE_DESCRIPTORS, -1);
        server->listener_count--;
        if (binding->spec.protocol == PROTOCOL_UDP)
            server->shared.udp_ports[ip_port(&binding->spec.address)]--;
    }
    list_remove(&binding->link);
    endpoint_release(binding->wanted.endpoint);
    free(binding->inherited_as);
    free(binding);
}
