#include "session/binding.h"

#include "session/listener.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* One address, port and protocol of an endpoint. */
struct place {
    struct endpoint *endpoint;
    const struct address *listen;
    enum protocol protocol;
    uint16_t port_offset;
    union ip address;
};

static struct shard *home_shard(struct server *server, enum protocol protocol)
{
    unsigned choices = server->shard_count - server->first_session_shard;

    /* With one session lane there is nothing for lane 0 to decide, and a hop to be saved. */
    if (protocol == PROTOCOL_TCP)
        return server->shards[choices == 1 ? server->first_session_shard : 0];
    return server->shards[server->first_session_shard + server->next_udp_shard++ % choices];
}

static int bind_on(struct shard *shard, const struct place *place)
{
    struct listener *listener;
    int error = listener_open(shard, place->protocol, &place->address, place->listen->name,
                              place->endpoint->config->reuseport, &listener);

    if (error)
        return error;
    listener_want(listener, place->endpoint, place->port_offset);
    if (place->protocol == PROTOCOL_UDP)
        shard->server->udp_ports[ip_port(&place->address)] = true;
    return 0;
}

static const char *remedy(int error)
{
    switch (-error) {
    case EADDRINUSE:
        return "; stop the program that has it, or choose another address";
    case EADDRNOTAVAIL:
        return "; use an address of this machine, or *";
    case EACCES:
        return "; a low port needs CAP_NET_BIND_SERVICE, and a socket file a writable directory";
    case EMFILE:
        return "; raise the descriptor limit (LimitNOFILE, ulimit -n)";
    default:
        return "";
    }
}

static int bind_place(struct server *server, const struct place *place, struct problem *problem)
{
    int error = 0;

    if (!place->endpoint->config->reuseport)
        error = bind_on(home_shard(server, place->protocol), place);
    else
        for (unsigned i = server->first_session_shard; i < server->shard_count && !error; i++)
            error = bind_on(server->shards[i], place);

    /* "*" means whichever families this kernel has. */
    if (error == -EAFNOSUPPORT && place->listen->kind == ADDRESS_ANY)
        return 0;
    if (error)
        snprintf(problem->text, sizeof problem->text,
                 "endpoint \"%s\": cannot listen on %s (%s): %s%s", place->endpoint->config->name,
                 place->listen->kind == ADDRESS_UNIX ? place->listen->text
                                                     : ip_format(&place->address).text,
                 protocol_name(place->protocol), strerror(-error), remedy(error));
    return error;
}

static int bind_ports(struct server *server, struct place place, struct problem *problem)
{
    int error = 0;

    for (; place.port_offset < place.listen->port_count && !error; place.port_offset++) {
        ip_set_port(&place.address, (uint16_t)(place.listen->port + place.port_offset));
        error = bind_place(server, &place, problem);
    }
    return error;
}

static int bind_families(struct server *server, struct place place, struct problem *problem)
{
    if (place.listen->kind == ADDRESS_UNIX) {
        place.address.sa.sa_family = AF_UNIX;
        return bind_place(server, &place, problem);
    }
    if (place.listen->kind == ADDRESS_IP) {
        place.address = place.listen->ip;
        return bind_ports(server, place, problem);
    }
    place.address.sa.sa_family = AF_INET;
    int error = bind_ports(server, place, problem);
    place.address.sa.sa_family = AF_INET6;
    return error ? error : bind_ports(server, place, problem);
}

static int bind_endpoint(struct server *server, struct endpoint_config *config,
                         struct problem *problem)
{
    struct endpoint *endpoint = endpoint_create(config);
    int error = 0;

    if (!endpoint) {
        *problem = (struct problem){"out of memory"};
        return -ENOMEM;
    }
    for (size_t i = 0; i < config->listen_count && !error; i++) {
        struct place place = {.endpoint = endpoint, .listen = &config->listen[i]};
        if (config->tcp)
            error = bind_families(server, place, problem);
        place.protocol = PROTOCOL_UDP;
        if (config->udp && !error)
            error = bind_families(server, place, problem);
    }
    endpoint_release(endpoint);
    return error;
}

int binding_open(struct server *server, const struct config *config, struct problem *problem)
{
    int error = 0;

    for (size_t i = 0; i < config->endpoint_count && !error; i++)
        error = bind_endpoint(server, config->endpoints[i], problem);
    if (!error && server->budget.left < 2) {
        snprintf(problem->text, sizeof problem->text, "no descriptors are left for sessions%s",
                 remedy(-EMFILE));
        error = -EMFILE;
    }
    if (error)
        LIST_EACH (link, &server->listeners)
            listener_close(CONTAINER_OF(link, struct listener, link));
    return error;
}
