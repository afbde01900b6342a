#include "session/udp/dispatch.h"

#include "server/binding.h"
#include "session/udp/session.h"

#include <sys/param.h>

enum {
    FIRST_UNPRIVILEGED_PORT = 1024
};

/* For what belongs to no session. */
static void count_drops(struct listener *listener, enum drop_reason reason, size_t count)
{
    const struct endpoint *endpoint = listener->serving.endpoint;

    if (endpoint)
        counter_add(&account_tally(endpoint->account, listener->shard->index, PROTOCOL_UDP)
                         ->dropped[reason],
                    count);
}

/* Answering these could start an exchange with another service, or ourselves, that never ends. */
static bool echo_must_ignore(const struct listener *listener, const union ip *peer)
{
    uint16_t port = ip_port(peer);

    return port < FIRST_UNPRIVILEGED_PORT || listener->shard->server->udp_ports[port] ||
           ip_is_group(peer) || ip_is_group(&listener->binding->site.address);
}

static void deliver(struct listener *listener, const struct udp_key *key, bool to_group,
                    const struct datagram_run *run)
{
    struct udp_session *udp = udp_session_find(listener->shard, key);

    if (udp && udp_session_should_move(udp)) {
        session_close(&udp->session, CLOSE_UPSTREAM_DOWN);
        udp = NULL;
    }
    const struct endpoint *endpoint =
        udp ? udp->session.ticket.endpoint : listener->serving.endpoint;
    if (!endpoint)
        return;

    if (endpoint->config->echo && (to_group || (!udp && echo_must_ignore(listener, &key->peer))))
        count_drops(listener, DROP_IGNORED, datagram_run_count(run));
    else if (udp || (udp = udp_session_open(listener, key)))
        udp_session_pass(udp, SIDE_CLIENT, run);
    else
        count_drops(listener, DROP_REFUSED, datagram_run_count(run));
}

/* Each datagram of a run has a header of its own, and may be another client's. */
static void deliver_proxied(struct listener *listener, struct udp_key *key,
                            const struct arrival *arrival)
{
    const struct datagram_run *run = &arrival->run;

    for (size_t i = 0, offset = 0; i < datagram_run_count(run); i++, offset += run->segment) {
        char *bytes = run->bytes + offset;
        size_t size = MIN(run->segment, run->size - offset);
        ssize_t header_size = proxy_parse(bytes, size, SOCK_DGRAM, &key->named);

        if (header_size < 0) {
            count_drops(listener, DROP_BAD_HEADER, 1);
            LOG_LIMITED(LOG_LEVEL_WARNING, "dropped a datagram from %s to %s: no PROXY v2 header",
                        ip_format(&key->peer).text, ip_format(&key->local).text);
            continue;
        }
        size -= (size_t)header_size;
        deliver(listener, key, arrival->to_group,
                &(struct datagram_run){bytes + header_size, size, size});
    }
}

static void take(struct listener *listener, const struct arrival *arrival)
{
    const union ip *bound = &listener->binding->site.address;
    struct udp_key key = {.peer = arrival->peer, .local = *bound};

    if (arrival->local.sa.sa_family != AF_UNSPEC) {
        key.local = arrival->local;
        ip_set_port(&key.local, ip_port(bound));
    }
    if (arrival->truncated)
        count_drops(listener, DROP_TRUNCATED, 1);
    else if (listener->proxied)
        deliver_proxied(listener, &key, arrival);
    else
        deliver(listener, &key, arrival->to_group, &arrival->run);
}

void udp_serve(struct listener *listener)
{
    const struct arrival *arrivals;
    int count =
        shard_receive(listener->shard, listener->watch.fd, &(struct inbox_habit){0}, &arrivals);

    for (int i = 0; i < count; i++)
        take(listener, &arrivals[i]);
    if (count > 0 && arrivals[count - 1].overflows != listener->overflows)
        count_drops(listener, DROP_OVERFLOW,
                    inbox_new_overflows(&listener->overflows, &arrivals[count - 1]));
}
