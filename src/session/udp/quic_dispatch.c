#include "session/udp/quic_dispatch.h"

#include "server/binding.h"
#include "session/udp/dispatch.h"
#include "session/udp/flow.h"
#include "session/udp/quic_flow.h"
#include "session/udp/quic_partial.h"
#include "session/udp/review.h"
#include "session/udp/route.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* One datagram, and what its header tells. */
struct arrival {
    struct listener *listener;
    const struct udp_key *key;
    struct datagram_run datagram;
    struct quic_id id;
    bool is_short;
};

static const struct datagram_run no_bytes = {.bytes = (char *)""};

static struct quic_flow *newest_flow(const struct arrival *arrival)
{
    return quic_flow_find(arrival->listener->lane_state, arrival->key);
}

/* The member of the route that the connection leads to, entered. NULL if gone, full or down. */
static struct upstream *enter_target(const struct listener *listener, size_t route,
                                     const struct quic_connection *connection)
{
    const struct quic_target *target = quic_connection_target(connection);
    struct upstream *upstream =
        group_enter_member(listener->serving.endpoint->groups[route], target->upstream);

    if (upstream && upstream_host_is_up(upstream, &target->address))
        return upstream;
    upstream_leave(upstream);
    return NULL;
}

/* Returns the flow, or the one that takes its place, or NULL. */
static struct quic_flow *review(struct quic_flow *flow)
{
    enum close_reason reason = udp_review(&flow->udp);

    if (reason == CLOSE_FINISHED)
        return flow;

    struct listener *listener = flow->udp.listener;
    struct udp_key key = flow->udp.key;
    struct quic_connection *connection = quic_connection_hold(flow->connection);
    struct quic_progress progress;

    quic_flow_get_progress(flow, &progress);
    session_close(&flow->udp.session, reason);

    size_t route = udp_choose_quic_route(listener, &key, &no_bytes, &progress.hello);
    bool can_open =
        udp_route_has_flows(listener, route) && !udp_route_awaits_check(listener, route);
    struct upstream *upstream = can_open ? enter_target(listener, route, connection) : NULL;
    flow = upstream ? quic_flow_follow(listener, &key, route, connection, upstream) : NULL;
    quic_connection_release(connection); /* which frees its ids for a new one */
    if (can_open && !upstream)
        flow = quic_flow_open(listener, &key, route, &progress.hello);
    if (flow)
        quic_flow_set_progress(flow, &progress);
    return flow;
}

static void pass(struct listener *listener, struct quic_flow *flow, const struct datagram_run *run)
{
    if (flow)
        udp_flow_pass(&flow->udp, run);
    else
        udp_count_drops(listener, DROP_REFUSED, datagram_run_count(run));
}

static void learn_and_pass(const struct arrival *arrival, struct quic_flow *flow)
{
    if (flow)
        quic_flow_learn(flow, &arrival->id, arrival->is_short);
    pass(arrival->listener, flow, &arrival->datagram);
}

/* Sends the datagrams in `held`, and then the one that has arrived, along the route. */
static void start(const struct arrival *arrival, size_t route, const struct client_hello *hello,
                  const struct list *held)
{
    struct listener *listener = arrival->listener;
    struct quic_flow *flow = newest_flow(arrival);

    while (flow && udp_session_route(&flow->udp) != route)
        flow = flow->older;

    bool has_flows = udp_route_has_flows(listener, route);
    if (!has_flows || (!flow && udp_route_awaits_check(listener, route))) {
        __auto_type deliver = has_flows ? udp_wait_for_check : udp_deliver_to_route;

        LIST_EACH (link, held)
            deliver(listener, arrival->key, route, &CONTAINER_OF(link, struct held_run, link)->run);
        return deliver(listener, arrival->key, route, &arrival->datagram);
    }
    flow = flow ? review(flow) : quic_flow_open(listener, arrival->key, route, hello);
    LIST_EACH (link, held)
        pass(listener, flow, &CONTAINER_OF(link, struct held_run, link)->run);
    learn_and_pass(arrival, flow);
}

/* The connection is known, and has no flow from this address. */
static void follow(const struct arrival *arrival, struct quic_connection *connection)
{
    struct listener *listener = arrival->listener;
    struct client_hello hello;
    struct list none;

    quic_connection_hello(connection, &hello);

    size_t route = udp_choose_quic_route(listener, arrival->key, &arrival->datagram, &hello);
    struct upstream *upstream =
        udp_route_has_flows(listener, route) ? enter_target(listener, route, connection) : NULL;
    if (upstream)
        return learn_and_pass(
            arrival, quic_flow_follow(listener, arrival->key, route, connection, upstream));
    list_init(&none);
    start(arrival, route, &hello, &none);
}

/* Returns false if the datagram cannot be decrypted. */
static bool read_hello(const struct arrival *arrival)
{
    struct listener *listener = arrival->listener;
    struct client_hello hello;

    if (!partial_hellos_admit(listener, arrival->key, &arrival->datagram))
        return true;

    struct partial_hello *partial = partial_hello_get(listener, arrival->key, &arrival->id);
    int result = partial ? partial_hello_read(partial, &arrival->datagram, &hello) : -ENOMEM;
    if (result == -ENOMEM)
        udp_count_drops(listener, DROP_REFUSED, 1);
    if (result == -ENOMEM || result == -EBADMSG) {
        if (partial)
            partial_hello_keep(partial, NULL);
        return result == -ENOMEM;
    }

    size_t route = udp_choose_quic_route(listener, arrival->key, &arrival->datagram,
                                         result == -EAGAIN ? NULL : &hello);
    if (route == ROUTE_UNSETTLED) {
        partial_hello_keep(partial, &arrival->datagram);
    } else {
        start(arrival, route, &hello, partial_hello_datagrams(partial));
        partial_hello_finish(partial, udp_route_awaits_check(listener, route));
    }
    return true;
}

/* The datagram that it answers is counted as dropped in any case. */
static void ignore_failure(struct udp_path *path, int error, size_t dropped)
{
    (void)path;
    (void)error;
    (void)dropped;
}

static void offer_versions(const struct arrival *arrival, const struct quic_packet *packet)
{
    struct listener *listener = arrival->listener;
    bool is_wildcard = ip_is_wildcard(&listener->binding->spec.address);
    struct udp_path path = {.fd = listener->watch.fd,
                            .to = &arrival->key->peer,
                            .from = is_wildcard ? &arrival->key->local : NULL,
                            .failed = ignore_failure};
    uint8_t answer[QUIC_NEGOTIATION_MAX];
    size_t size = quic_write_negotiation(answer, packet);

    if (!partial_hellos_admit(listener, arrival->key, &arrival->datagram))
        return;
    udp_count_drops(listener, DROP_QUIC_VERSION, 1);
    udp_tx_add(listener->lane_state->udp_tx, &path,
               &(struct datagram_run){(char *)answer, size, size, 0}, NULL);
    udp_tx_flush(listener->lane_state->udp_tx);
}

/* Any protocol may look like a version that nobody has heard of. */
static void take_other_version(const struct arrival *arrival, const struct quic_packet *packet)
{
    struct listener *listener = arrival->listener;
    size_t route = quic_is_trial_version(packet->version)
                       ? udp_choose_quic_route(listener, arrival->key, &arrival->datagram, NULL)
                       : udp_choose_route(listener, arrival->key, &arrival->datagram);

    if (route == ROUTE_NONE || route == ROUTE_UNSETTLED)
        offer_versions(arrival, packet);
    else
        udp_deliver_to_route(listener, arrival->key, route, &arrival->datagram);
}

/* Clients choose ids freely, so an id must not draw in what a route knows by its first bytes. */
static bool is_other_protocol(const struct arrival *arrival)
{
    const struct endpoint *endpoint = arrival->listener->serving.endpoint;
    const struct route_index *index = endpoint ? endpoint->config->route_index : NULL;

    return index && route_index_uses(index, SELECTOR_START) &&
           udp_choose_route(arrival->listener, arrival->key, &arrival->datagram) !=
               udp_choose_route(arrival->listener, arrival->key, &no_bytes);
}

/* Returns false unless the id is known. Fills in the id of a short header. */
static bool take_by_id(struct arrival *arrival, struct quic_flow *flow)
{
    const struct endpoint *endpoint = arrival->listener->serving.endpoint;
    struct quic_connections *connections = &arrival->listener->lane_state->shared->quic;
    struct quic_scope scope =
        quic_scope_of(flow ? session_endpoint(&flow->udp.session) : endpoint->core, arrival->key);
    struct quic_connection *connection =
        arrival->is_short ? quic_connections_find_short(
                                connections, scope, quic_span_of(&arrival->datagram), &arrival->id)
                          : quic_connections_find(connections, scope, &arrival->id);

    if (!connection)
        return false;
    while (flow && flow->connection != connection)
        flow = flow->older;

    bool follows = !flow && endpoint && !(arrival->is_short && is_other_protocol(arrival));
    if (follows)
        follow(arrival, connection);
    quic_connection_release(connection);
    if (flow)
        learn_and_pass(arrival, review(flow));
    return flow || follows;
}

/* Whether the datagram at `bytes` has a short header with the flow's present id. */
static bool continues(const struct quic_flow *flow, const char *bytes, size_t size)
{
    return flow->has_id && size > flow->id.size && !(bytes[0] & QUIC_LONG_HEADER) &&
           memcmp(bytes + 1, flow->id.bytes, flow->id.size) == 0;
}

static bool take_short(struct arrival *arrival, struct quic_flow *newest)
{
    const struct datagram_run *datagram = &arrival->datagram;

    for (struct quic_flow *flow = newest; flow; flow = flow->older) {
        if (flow->id.size > 0 && continues(flow, datagram->bytes, datagram->size)) {
            pass(arrival->listener, review(flow), datagram);
            return true;
        }
    }
    if (take_by_id(arrival, newest))
        return true;
    if (!newest || is_other_protocol(arrival))
        return false;
    if (!newest->has_id || datagram->size <= newest->id.size) {
        pass(arrival->listener, review(newest), datagram);
    } else {
        arrival->id =
            quic_id_of((struct quic_span){(const uint8_t *)datagram->bytes + 1, newest->id.size});
        learn_and_pass(arrival, review(newest));
    }
    return true;
}

static bool take_long(struct arrival *arrival, const struct quic_packet *packet,
                      struct quic_flow *newest, bool has_plain_flow)
{
    const struct endpoint *endpoint = arrival->listener->serving.endpoint;
    bool reads_quic = endpoint && endpoint->config->reads_quic;

    if (packet->destination.size <= QUIC_ID_MAX) {
        arrival->id = quic_id_of(packet->destination);
        if (take_by_id(arrival, newest))
            return true;
    }
    if (packet->type == QUIC_OTHER_VERSION) {
        if (!reads_quic || has_plain_flow || !quic_may_negotiate(packet))
            return false;
        take_other_version(arrival, packet);
        return true;
    }
    /* 0-RTT with an id that is too short to be known follows a Retry, and begins nothing. */
    bool may_begin = packet->type == QUIC_INITIAL ||
                     (packet->type == QUIC_ZERO_RTT && arrival->id.size >= QUIC_ID_LEAST);
    if (reads_quic && may_begin && read_hello(arrival))
        return true;
    if (newest)
        pass(arrival->listener, review(newest), &arrival->datagram);
    return newest;
}

/* Returns false for what is not QUIC, as far as can be told. */
static bool take(struct listener *listener, const struct udp_key *key, struct datagram_run datagram)
{
    struct arrival arrival = {listener, key, datagram, .is_short = false};
    struct quic_flow *newest = newest_flow(&arrival);
    bool has_plain_flow = udp_flow_find(listener->lane_state, key);
    struct quic_span rest = quic_span_of(&datagram);
    struct quic_packet packet;

    if (datagram.size == 0 || (!newest && !listener->serving.endpoint))
        return false;
    if (quic_take_packet(&rest, &packet))
        return (newest || !has_plain_flow || packet.type != QUIC_OTHER_VERSION) &&
               take_long(&arrival, &packet, newest, has_plain_flow);
    arrival.is_short = !(datagram.bytes[0] & QUIC_LONG_HEADER);
    return arrival.is_short && (newest || !has_plain_flow) && take_short(&arrival, newest);
}

/* An empty id would match the datagrams of the older flows too. */
static bool all_continue(const struct quic_flow *flow, const struct datagram_run *run)
{
    size_t offset = 0;

    while (offset < run->size &&
           continues(flow, run->bytes + offset, MIN(run->segment, run->size - offset)))
        offset += run->segment;
    return offset > 0 && offset >= run->size && (flow->id.size > 0 || !flow->older);
}

void quic_deliver(struct listener *listener, const struct udp_key *key,
                  const struct datagram_run *run)
{
    struct quic_flow *flow = quic_flow_find(listener->lane_state, key);

    if (flow && all_continue(flow, run))
        return pass(listener, review(flow), run);
    for (size_t i = 0, count = datagram_run_count(run); i < count; i++) {
        struct datagram_run datagram = datagram_run_at(run, i);

        if (!take(listener, key, datagram))
            udp_deliver_plain(listener, key, false, &datagram);
    }
}
