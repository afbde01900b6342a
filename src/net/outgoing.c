#include "net/outgoing.h"

#include "net/system_limits.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Steps by the golden ratio fall in with no other rotation, such as that of the upstreams. */
static size_t next_start(size_t count)
{
    static _Thread_local uint32_t position;

    position += 0x9e3779b9;
    return (size_t)((uint64_t)position * count >> 32);
}

/* No answer could come back to any other client. */
bool outgoing_is_transparent(const struct outgoing *outgoing, const union ip *address)
{
    const union ip *client = outgoing->client;

    if (!client || client->sa.sa_family != address->sa.sa_family || client->sa.sa_family == AF_UNIX)
        return false;
    if (ip_is_loopback(client))
        return ip_is_loopback(address);
    return !ip_is_wildcard(client) && !ip_is_group(client) && !ip_same_host(client, address) &&
           !(client->sa.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&client->v6.sin6_addr));
}

struct source_round source_round_begin(const struct outgoing *outgoing, const union ip *address)
{
    struct source_round round = {.outgoing = *outgoing, .family = address->sa.sa_family};
    const struct ip_list *sources = &round.outgoing.sources;

    if (outgoing_is_transparent(outgoing, address))
        round.outgoing.sources.count = 0;
    else
        round.outgoing.client = NULL;

    for (size_t i = 0; i < sources->count; i++)
        if (sources->addresses[i].sa.sa_family == round.family && round.count++ == 0)
            round.first = i;
    round.start = round.count > 1 ? next_start(round.count) : 0;
    return round;
}

bool source_round_next(struct source_round *round, struct socket_source *source)
{
    const struct outgoing *outgoing = &round->outgoing;
    size_t turn = round->taken++;

    *source = (struct socket_source){.address.v6.sin6_family = round->family,
                                     .is_foreign = outgoing->client};
    if (outgoing->interface)
        memcpy(source->interface, outgoing->interface, strlen(outgoing->interface));
    if (outgoing->client) {
        source->address = *outgoing->client;
        ip_set_port(&source->address, 0);
    } else if (turn < round->count) {
        source->address =
            outgoing->sources.addresses[round->first + (round->start + turn) % round->count];
    }
    return turn < round->count || (turn == 0 && outgoing->sources.count == 0);
}

bool outgoing_is_own(const union ip *own, const union ip *address)
{
    return ip_port(own) == ip_port(address) &&
           (ip_same_host(own, address) || ip_is_wildcard(address));
}

static int connect_to_other(int fd, const union ip *address)
{
    struct port_range range = local_port_range();

    if (connect(fd, &address->sa, ip_length(address)) < 0 && errno != EINPROGRESS)
        return errno == EAGAIN ? -EADDRINUSE : -errno;
    if (ip_port(address) < range.first || ip_port(address) > range.last)
        return 0;

    union ip own = socket_local_address(fd);
    return outgoing_is_own(&own, address) ? -ECONNREFUSED : 0;
}

int outgoing_try_source(const union ip *address, const struct socket_source *source)
{
    int fd = socket_open_outgoing(source, SOCK_DGRAM);

    if (fd < 0)
        return fd;
    int error = connect_to_other(fd, address);
    close(fd);
    return error;
}

int outgoing_try_sources(const union ip *address, const struct outgoing *outgoing)
{
    struct source_round round = source_round_begin(outgoing, address);
    int error = -EADDRNOTAVAIL;

    for (struct socket_source source; error && source_round_next(&round, &source);)
        error = outgoing_try_source(address, &source);
    return error;
}

static int connect_from(const struct socket_source *source, const union ip *address, int type,
                        bool speaks_first)
{
    int fd = socket_open_outgoing(source, type);

    if (fd < 0)
        return fd;
    if (speaks_first)
        socket_delay_ack(fd);

    int error = connect_to_other(fd, address);
    if (!error)
        return fd;
    close(fd);
    /* TCP has one errno for a lack of ports and for the lack of an address to send from. */
    if (error == -EADDRNOTAVAIL && type == SOCK_STREAM &&
        outgoing_try_source(address, source) != -EADDRNOTAVAIL)
        return -EADDRINUSE;
    return error;
}

int outgoing_connect(const union ip *address, int type, const struct outgoing *outgoing,
                     bool speaks_first)
{
    struct source_round round = source_round_begin(outgoing, address);
    int fd = -EADDRNOTAVAIL;

    for (struct socket_source source;
         (fd == -EADDRINUSE || fd == -EADDRNOTAVAIL) && source_round_next(&round, &source);)
        fd = connect_from(&source, address, type, speaks_first);
    return fd;
}

bool outgoing_reconnect(int fd, const union ip *address, bool speaks_first)
{
    if (!socket_disconnect(fd))
        return false;
    if (speaks_first)
        socket_delay_ack(fd);
    return connect_to_other(fd, address) == 0;
}

struct failure outgoing_failure(const struct outgoing *outgoing, const union ip *address, int fd,
                                int error)
{
    struct socket_source source;

    if (error && outgoing->interface && socket_get_source(fd, &source) == -ENODEV)
        return failure_of_connection(-ENODEV);
    /* The way back differs from client to client, so one of them could take a server from all. */
    if (error == -ETIMEDOUT && outgoing_is_transparent(outgoing, address))
        return (struct failure){error, BLAME_NOBODY,
                                "no answer came to the client's address; if the upstream is up, "
                                "check the routing that transparent needs"};
    return failure_of_connection(error);
}
