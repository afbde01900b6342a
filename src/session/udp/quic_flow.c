#include "session/udp/quic_flow.h"

#include "session/udp/flow.h"
#include "session/udp/internal.h"
#include "session/udp/upstream_socket.h"

enum {
    FLOWS_PER_ADDRESS = 16
};

static struct quic_flow *flow_of(const struct session *session)
{
    return CONTAINER_OF(session, struct quic_flow, udp.session);
}

struct quic_scope quic_scope_of(const struct endpoint_core *core, const struct udp_key *key)
{
    return (struct quic_scope){core->stats, ip_port(&key->local)};
}

struct quic_flow *quic_flow_find(struct lane_state *lane_state, const struct udp_key *key)
{
    struct table_entry *entry = table_find(&lane_state->quic_flows, key, udp_key_size(key));

    return entry ? CONTAINER_OF(entry, struct quic_flow, udp.entry) : NULL;
}

/* The entry comes before the old one goes, so that the table never has to be made anew. */
static bool replace_newest(struct quic_flow *old, struct quic_flow *flow, struct table *table)
{
    bool added = flow && table_add(table, &flow->udp.entry, &flow->udp.key,
                                   udp_key_size(&flow->udp.key)) == 0;

    if (old && added)
        table_remove(table, &old->udp.entry);
    return added;
}

static bool link_flow(struct quic_flow *flow)
{
    struct lane_state *lane_state = flow->udp.session.lane_state;

    flow->older = quic_flow_find(lane_state, &flow->udp.key);
    if (!replace_newest(flow->older, flow, &lane_state->quic_flows))
        return false;
    flow->udp.listener->quic_flows++;
    session_endpoint(&flow->udp.session)->stats->offload[OFFLOAD_QUIC]++;
    return true;
}

/* Out of memory, the older flows get no more datagrams from the client, and idle out. */
static void unlink_flow(struct quic_flow *flow)
{
    struct lane_state *lane_state = flow->udp.session.lane_state;
    struct quic_flow *newer = quic_flow_find(lane_state, &flow->udp.key);

    flow->udp.listener->quic_flows--;
    session_endpoint(&flow->udp.session)->stats->offload[OFFLOAD_QUIC]--;
    if (newer == flow) {
        if (!replace_newest(flow, flow->older, &lane_state->quic_flows))
            table_remove(&lane_state->quic_flows, &flow->udp.entry);
        return;
    }
    while (newer && newer->older != flow)
        newer = newer->older;
    if (newer)
        newer->older = flow->older;
}

static void close_flow(struct session *session, enum close_reason reason)
{
    struct quic_flow *flow = flow_of(session);
    struct quic_connection *connection = flow->connection; /* its name is for the log */

    unlink_flow(flow);
    udp_session_destroy(&flow->udp, reason, NULL);
    quic_connection_release(connection);
}

void quic_flow_learn(struct quic_flow *flow, const struct quic_id *id, bool is_servers)
{
    if (is_servers) {
        flow->has_id = true;
        flow->id = *id;
    }
    quic_connection_learn(flow->connection, &(struct quic_known_id){*id, is_servers});
}

/* The ids of a long header are in the same place in every version. */
static void learn_from_server(struct udp_session *udp, const struct datagram_run *run)
{
    for (size_t offset = 0; offset < run->size; offset += run->segment) {
        if (!(run->bytes[offset] & QUIC_LONG_HEADER))
            continue;

        struct datagram_run datagram = datagram_run_at(run, offset / run->segment);
        struct quic_span rest = quic_span_of(&datagram);
        struct quic_packet packet;
        if (quic_take_packet(&rest, &packet) && packet.version != QUIC_VERSION_NEGOTIATION &&
            packet.source.size <= QUIC_ID_MAX) {
            struct quic_id id = quic_id_of(packet.source);

            quic_flow_learn(flow_of(&udp->session), &id, true);
        }
    }
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    udp_flow_relay_replies(CONTAINER_OF(watch, struct udp_session, upstream), events,
                           learn_from_server);
}

static void thaw(struct session *session)
{
    udp_session_thaw(&flow_of(session)->udp, on_upstream);
}

static const char *server_name(const struct session *session)
{
    const struct quic_connection *connection = flow_of(session)->connection;

    return connection && *quic_connection_name(connection) ? quic_connection_name(connection)
                                                           : NULL;
}

const struct session_kind quic_flow_kind = {
    .protocol = PROTOCOL_UDP,
    .close = close_flow,
    .state = udp_session_state,
    .server_name = server_name,
    .drain = udp_session_drain,
    .freeze = udp_session_freeze,
    .thaw = thaw,
};

static struct quic_flow *init(struct udp_session *udp)
{
    struct quic_flow *flow = flow_of(&udp->session);

    flow->connection = NULL;
    flow->has_id = false;
    flow->id = (struct quic_id){0};
    return flow;
}

static void evict_beyond_limit(struct quic_flow *flow)
{
    for (int i = 0; flow && i < FLOWS_PER_ADDRESS; i++)
        flow = flow->older;
    if (flow)
        session_close(&flow->udp.session, CLOSE_EVICTED);
}

/* The connection is shared only if the flow has come to lead where that leads. */
static struct quic_flow *open_flow(struct listener *listener, const struct udp_key *key,
                                   size_t route, const struct client_hello *hello,
                                   struct quic_connection *connection, struct upstream *upstream)
{
    const struct endpoint *endpoint = listener->serving.endpoint;
    struct tried tried = {0};
    struct udp_connect how = {
        endpoint->groups[route], listener->serving.port_offset, &tried, on_upstream,
        .address = connection ? &quic_connection_target(connection)->address : NULL};
    struct udp_session *udp = udp_session_create(&quic_flow_kind, sizeof(struct quic_flow),
                                                 listener, key, route, upstream, &tried);

    if (!udp)
        return NULL;

    struct quic_flow *flow = init(udp);
    enum close_reason failure = upstream_socket_connect(udp, &how);
    struct quic_target target = {udp->session.chosen->address.text, udp->session.upstream};

    connection = connection && ip_equal(how.address, &target.address)
                     ? quic_connection_hold(connection)
                     : quic_connection_create(&listener->lane_state->shared->quic,
                                              quic_scope_of(endpoint->core, key), hello, &target);
    flow->connection = connection;
    if (failure == CLOSE_FINISHED && connection && link_flow(flow)) {
        evict_beyond_limit(flow);
        return flow;
    }
    udp_session_destroy(udp, failure == CLOSE_FINISHED ? CLOSE_NO_RESOURCES : failure, NULL);
    quic_connection_release(connection);
    return NULL;
}

struct quic_flow *quic_flow_open(struct listener *listener, const struct udp_key *key, size_t route,
                                 const struct client_hello *hello)
{
    return open_flow(listener, key, route, hello, NULL, NULL);
}

struct quic_flow *quic_flow_follow(struct listener *listener, const struct udp_key *key,
                                   size_t route, struct quic_connection *connection,
                                   struct upstream *upstream)
{
    struct client_hello hello;

    quic_connection_hello(connection, &hello);
    return open_flow(listener, key, route, &hello, connection, upstream);
}

void quic_flow_get_progress(const struct quic_flow *flow, struct quic_progress *progress)
{
    quic_connection_hello(flow->connection, &progress->hello);
    progress->has_id = flow->has_id;
    progress->id = flow->id;
    progress->known_count = quic_connection_ids(flow->connection, progress->known);
}

void quic_flow_set_progress(struct quic_flow *flow, const struct quic_progress *progress)
{
    flow->has_id = progress->has_id;
    flow->id = progress->id;
    for (unsigned i = 0; i < progress->known_count; i++)
        quic_connection_learn(flow->connection, &progress->known[i]);
}

struct udp_session *quic_flow_adopt(const struct udp_adoption *adoption,
                                    const struct quic_progress *progress,
                                    const struct quic_target *target)
{
    struct quic_connections *connections = &adoption->listener->lane_state->shared->quic;
    struct quic_scope scope = quic_scope_of(adoption->admission.core, &adoption->key);
    struct udp_session *udp =
        udp_session_restore(&quic_flow_kind, sizeof(struct quic_flow), adoption);

    if (!udp)
        return NULL;

    struct quic_flow *flow = init(udp);
    for (unsigned i = 0; i < progress->known_count && !flow->connection; i++)
        flow->connection = quic_connections_find(connections, scope, &progress->known[i].id);
    if (!flow->connection)
        flow->connection = quic_connection_create(connections, scope, &progress->hello, target);
    if (!flow->connection || !link_flow(flow))
        return NULL;
    quic_flow_set_progress(flow, progress);
    return udp;
}
