#include "upgrade/state.h"

#include "base/text.h"
#include "net/proxy_protocol.h"
#include "net/tls/client_hello.h"
#include "server/binding.h"
#include "server/endpoint_table.h"
#include "session/tcp/relay.h"
#include "session/tcp/setup.h"
#include "session/udp/evict.h"
#include "session/udp/exchange.h"
#include "session/udp/flow.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* What is known of a session before there is one. */
struct saved_session {
    struct endpoint *endpoint;
    bool awaits_header; /* the caller sets this: the client is not known yet */
    struct admission admission;
    struct upstream *chosen;
    const char *route; /* its name, or empty */
    struct session fields;
};

static void save_common(struct wire_message *message, const struct session *session)
{
    const struct endpoint_core *core = session_endpoint(session);
    uint64_t now_ms = lane_now_ms(session_lane(session));

    pack_number(message, endpoint_table_position(
                             server_current_endpoints(session->lane_state->server), core->name));
    pack_number(message, core->echo);
    pack_text(message, session->chosen ? session->chosen->address.text : NULL);
    pack_number(message, session->id);
    pack_ip(message, &session->client);
    pack_ip(message, &session->upstream);
    pack_number(message, now_ms - session->started_ms);
    pack_number(message, now_ms - session->active_ms);
    pack_number(message, session->bytes[SIDE_CLIENT]);
    pack_number(message, session->bytes[SIDE_UPSTREAM]);
    pack_text(message, session->route ? session->route->name : NULL);
    pack_text(message, session->chosen ? session->chosen->key.scope : NULL);
}

/* Reserves what it needs. One that `follows_endpoint` echoes if that now does. False on failure. */
static bool load_common(struct handover *handover, struct lane_state *lane_state,
                        struct wire_reader *record, enum protocol protocol, bool follows_endpoint,
                        struct saved_session *saved)
{
    struct session *fields = &saved->fields;
    uint64_t position = unpack_number(record, UINT32_MAX);
    bool echo = unpack_flag(record);
    const char *address = unpack_text(record);

    fields->id = unpack_number(record, lane_state->shared->last_session_id) & INT64_MAX;
    fields->client = unpack_ip(record);
    fields->upstream = unpack_ip(record);
    fields->started_ms = unpack_moment(record, lane_now_ms(lane_state->lane));
    fields->active_ms = unpack_moment(record, lane_now_ms(lane_state->lane));
    fields->bytes[SIDE_CLIENT] = unpack_number(record, UINT64_MAX);
    fields->bytes[SIDE_UPSTREAM] = unpack_number(record, UINT64_MAX);
    saved->route = handover->format > 1 ? unpack_text(record) : "";
    const char *scope = handover->format > 1 ? unpack_text(record) : "";
    if (!unpack_expect(record, position < handover->endpoint_count && fields->id > 0 &&
                                   text_is_plain(saved->route) && text_is_plain(scope) &&
                                   strlen(saved->route) <= BOUND_NAME_BYTES &&
                                   strlen(scope) <= BOUND_NAME_BYTES))
        return false;

    const struct restored_endpoint *restored = &handover->endpoints[position];
    struct endpoint *endpoint = restored->endpoint;
    saved->endpoint = endpoint;
    if (follows_endpoint)
        echo = endpoint->core->echo;
    saved->admission = (struct admission){
        .core = endpoint->core->echo == echo ? endpoint->core : restored->opposite};
    /* Format 1 has no address for an upstream that was gone at an earlier upgrade. */
    saved->chosen =
        echo ? NULL
             : registry_adopt(endpoint->upstreams, endpoint->core->name,
                              (struct upstream_key){
                                  *address ? address : ip_format(&fields->upstream).text, scope});
    int error = admission_restore(lane_state, &saved->admission, protocol,
                                  saved->awaits_header ? NULL : &fields->client);
    if (error)
        handover->error = error;
    return !error;
}

/* A route that is gone is still named in the log. Out of memory, the log goes without it. */
static void restore_route(struct session *session, const struct saved_session *saved)
{
    const struct endpoint *endpoint = saved->endpoint;
    const struct route_config *route = config_find_route(endpoint->config, saved->route);
    struct route_stats *stats =
        route ? route_stats_hold(endpoint->route_stats[route - endpoint->config->routes])
              : route_stats_create(saved->route);

    session->route = route_stats_enter(stats);
    route_stats_release(stats);
}

static void restore_common(struct session *session, const struct saved_session *saved)
{
    if (*saved->route)
        restore_route(session, saved);
    session->upstream = saved->fields.upstream;
    session->started_ms = saved->fields.started_ms;
    session->active_ms = saved->fields.active_ms;
    memcpy(session->bytes, saved->fields.bytes, sizeof session->bytes);
    session->chosen = saved->chosen;
    if (session->chosen)
        upstream_enter(session->chosen);
}

static void save_side(struct wire_message *message, const struct stream *stream,
                      const struct flow *flow)
{
    const struct flow_backlog *backlog = flow->backlog;

    pack_fd(message, stream->watch.fd);
    pack_number(message, stream->is_unix);
    pack_number(message, stream->fault);
    pack_number(message, stream->end_seen);
    pack_number(message, stream->end_sent);
    pack_number(message, stream->short_splice);
    pack_number(message, flow->state);
    pack_bytes(message, backlog ? backlog->bytes + backlog->written : NULL,
               backlog ? backlog->size - backlog->written : 0);
}

/* Returns false when out of memory. */
static bool load_side(struct wire_reader *record, struct stream *stream, struct flow *flow)
{
    int fd = unpack_fd(record);
    size_t size;

    stream_init(stream, fd, unpack_flag(record));
    stream->fault = (enum stream_fault)unpack_number(record, STREAM_RESET);
    stream->end_seen = unpack_flag(record);
    stream->end_sent = unpack_flag(record);
    stream->short_splice = unpack_flag(record);
    /* The kernel will report a failed socket again, but not that it had failed. */
    stream->readable = stream->fault != STREAM_OK;
    stream->read_until_empty |= stream->readable;
    flow->state = (enum flow_state)unpack_number(record, FLOW_BROKEN);

    const char *bytes = unpack_bytes(record, &size);
    unpack_expect(record, fd >= 0 && (size == 0 || flow->state == FLOW_OPEN));
    return size == 0 || flow_keep(flow, bytes, size);
}

/* Returns NULL when out of memory. */
static struct relay *restore_relay(struct lane_state *lane_state, const struct saved_session *saved)
{
    struct relay *relay = calloc(1, sizeof *relay);

    if (!relay)
        return NULL;
    session_begin(&relay->session, &relay_kind, lane_state, &saved->admission,
                  &saved->fields.client, saved->fields.id);
    restore_common(&relay->session, saved);
    relay->echo = saved->admission.core->echo;
    stream_init(&relay->streams[SIDE_UPSTREAM], -1, false);
    return relay;
}

static void save_setup(struct wire_message *message, const struct relay *relay)
{
    const struct setup_origin *origin = setup_origin(relay);

    pack_number(message, origin->listen_port);
    pack_number(message, origin->port_offset);
    pack_number(message, origin->awaits_header);
    pack_ip(message, &origin->destination);
    pack_bytes(message, origin->tlvs.bytes, queue_size(&origin->tlvs));
    pack_number(message, origin->queued_ms > 0);
    pack_number(message, lane_now_ms(session_lane(&relay->session)) - origin->queued_ms);
    save_common(message, &relay->session);
    save_side(message, &relay->streams[SIDE_CLIENT], &relay->flows[SIDE_CLIENT]);
}

/* The new configuration may have another range around the port. */
static void place_in_range(struct setup_origin *origin, const struct endpoint_config *config)
{
    for (size_t i = 0; i < config->listen_count; i++) {
        const struct address *listen = &config->listen[i];
        if (origin->listen_port >= listen->port &&
            origin->listen_port - listen->port < listen->port_count)
            origin->port_offset = origin->listen_port - listen->port;
    }
}

static int load_setup(struct handover *handover, struct lane_state *lane_state,
                      struct wire_reader *record)
{
    struct setup_origin origin = {0};
    size_t tlvs_size;

    origin.listen_port = (uint16_t)unpack_number(record, UINT16_MAX);
    origin.port_offset = (uint16_t)unpack_number(record, UINT16_MAX);
    origin.awaits_header = unpack_flag(record);
    origin.destination = unpack_ip(record);
    const char *tlvs = unpack_bytes(record, &tlvs_size);
    bool was_queued = unpack_flag(record);
    origin.queued_ms = unpack_moment(record, lane_now_ms(lane_state->lane)) * was_queued;

    struct saved_session saved = {.awaits_header = origin.awaits_header};
    if (!load_common(handover, lane_state, record, PROTOCOL_TCP, true, &saved))
        return 0;

    const struct endpoint_config *config = saved.endpoint->config;
    struct relay *relay = restore_relay(lane_state, &saved);
    if (!relay || !load_side(record, &relay->streams[SIDE_CLIENT], &relay->flows[SIDE_CLIENT]))
        return -ENOMEM;
    if (!unpack_expect(record,
                       (config->echo || config->route_count > 0) && tlvs_size <= PROXY_READ_MAX))
        return 0;
    place_in_range(&origin, config);
    if (!queue_append(&origin.tlvs, tlvs, tlvs_size))
        return -ENOMEM;

    int error = setup_adopt(relay, saved.endpoint, &origin);
    if (error)
        queue_clear(&origin.tlvs);
    return error;
}

static void save_tcp(struct wire_message *message, const struct relay *relay)
{
    save_common(message, &relay->session);
    pack_number(message, relay->state);
    for (unsigned side = 0; side < relay_side_count(relay); side++)
        save_side(message, &relay->streams[side], &relay->flows[side]);
    pack_text(message, relay->server_name);
}

static int load_tcp(struct handover *handover, struct lane_state *lane_state,
                    struct wire_reader *record)
{
    struct saved_session saved = {0};

    if (!load_common(handover, lane_state, record, PROTOCOL_TCP, false, &saved))
        return 0;
    struct relay *relay = restore_relay(lane_state, &saved);
    if (!relay)
        return -ENOMEM;
    relay->closes_cleanly = handover->format == 1;
    relay->state = (enum relay_state)unpack_number(record, RELAY_FAILING);

    for (unsigned side = 0; side < relay_side_count(relay); side++)
        if (!load_side(record, &relay->streams[side], &relay->flows[side]))
            return -ENOMEM;
    const char *server_name = handover->format > 1 ? unpack_text(record) : "";
    if (*server_name && !(relay->server_name = strndup(server_name, HELLO_NAME_BYTES - 1)))
        return -ENOMEM;
    return record->message->failed ? 0 : relay_adopt(relay);
}

static void save_udp(struct wire_message *message, const struct udp_session *udp)
{
    static const struct exchange_progress of_a_flow;
    const struct exchange_progress *progress =
        udp->session.kind == &exchange_kind ? exchange_progress(udp) : &of_a_flow;

    pack_number(message, udp->listener->number);
    if (udp->session.kind == &quic_flow_kind)
        quic_save(message, CONTAINER_OF(udp, struct quic_flow, udp));
    save_common(message, &udp->session);
    udp_key_save(message, &udp->key);
    pack_number(message, progress->port_offset);
    pack_number(message, udp->overflows);
    pack_number(message, udp->sends_header);
    pack_fd(message, udp->upstream.fd);
    pack_number(message, MIN(udp->rank, RANK_STEADY));
    pack_number(message, progress->replies_left);
    pack_number(message, progress->has_request);
    pack_number(message, progress->request.tos);
    pack_bytes(message, progress->request.bytes,
               progress->has_request ? progress->request.size : 0);
}

static void load_progress(struct wire_reader *record, struct exchange_progress *progress)
{
    progress->replies_left = (unsigned)unpack_number(record, BOUND_REPLIES);
    progress->has_request = unpack_flag(record);
    progress->request.tos = (uint8_t)unpack_number(record, UINT8_MAX);
    progress->request.bytes = (char *)unpack_bytes(record, &progress->request.size);
    progress->request.segment = progress->request.size;
}

/* Format 1 has no rank. */
static enum udp_rank guess_rank(const struct session *fields)
{
    if (fields->active_ms - fields->started_ms >= UDP_STEADY_FROM_MS)
        return RANK_STEADY;
    return fields->bytes[SIDE_UPSTREAM] > 0 ? RANK_ANSWERED : RANK_UNANSWERED;
}

/* `quic` and `target` are NULL for a plain session. */
static int load_udp_fields(struct handover *handover, struct listener *listener,
                           struct wire_reader *record, const struct quic_progress *quic,
                           const struct quic_target *target)
{
    struct saved_session saved = {0};
    struct exchange_progress progress = {0};
    struct udp_adoption adoption = {.listener = listener};

    if (!load_common(handover, listener->lane_state, record, PROTOCOL_UDP, false, &saved))
        return 0;
    adoption.admission = saved.admission;
    adoption.id = saved.fields.id;
    udp_key_load(record, &adoption.key);
    progress.port_offset = (uint16_t)unpack_number(record, UINT16_MAX);
    uint32_t overflows = (uint32_t)unpack_number(record, UINT32_MAX);
    adoption.sends_header = unpack_flag(record);
    adoption.fd = unpack_fd(record);
    adoption.rank = handover->format > 1 ? (enum udp_rank)unpack_number(record, RANK_STEADY)
                                         : guess_rank(&saved.fields);
    if (handover->format > 1)
        load_progress(record, &progress);
    if (!unpack_expect(record, listener->binding->spec.protocol == PROTOCOL_UDP &&
                                   (adoption.fd < 0) == saved.admission.core->echo &&
                                   (adoption.fd >= 0 || (progress.replies_left == 0 && !quic))))
        return 0;

    struct udp_session *udp = quic                        ? quic_flow_adopt(&adoption, quic, target)
                              : progress.replies_left > 0 ? exchange_adopt(&adoption, &progress)
                                                          : udp_flow_adopt(&adoption);
    if (!udp)
        return -ENOMEM;
    restore_common(&udp->session, &saved);
    udp->overflows = overflows;
    return 0;
}

static int load_udp(struct handover *handover, struct listener *listener,
                    struct wire_reader *record)
{
    return load_udp_fields(handover, listener, record, NULL, NULL);
}

static int load_quic(struct handover *handover, struct listener *listener,
                     struct wire_reader *record)
{
    struct quic_progress progress;
    struct quic_target target;

    quic_load(record, &progress, &target);
    return load_udp_fields(handover, listener, record, &progress, &target);
}

void session_save(struct wire_message *message, struct session *session)
{
    enum record_kind kind = session->kind == &setup_kind       ? RECORD_SETUP
                            : session->kind == &relay_kind     ? RECORD_TCP
                            : session->kind == &quic_flow_kind ? RECORD_QUIC
                                                               : RECORD_UDP;
    size_t start = pack_record(message, kind);

    if (kind == RECORD_SETUP)
        save_setup(message, CONTAINER_OF(session, struct relay, session));
    else if (kind == RECORD_TCP)
        save_tcp(message, CONTAINER_OF(session, struct relay, session));
    else
        save_udp(message, CONTAINER_OF(session, struct udp_session, session));
    pack_record_end(message, start);
}

static int deal_out(struct handover *handover, struct lane_state *lane_state, enum record_kind kind,
                    int (*load)(struct handover *, struct lane_state *, struct wire_reader *))
{
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;
    int error = 0;

    for (unsigned i = 0; !error && !handover->error && unpack_record(&all, kind, &record); i++)
        if (server_session_lane(handover->server, i) == lane_state)
            error = load(handover, lane_state, &record);
    return error;
}

static int follow_sockets(struct handover *handover, struct lane_state *lane_state,
                          enum record_kind kind,
                          int (*load)(struct handover *, struct listener *, struct wire_reader *))
{
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;
    int error = 0;

    while (!error && !handover->error && unpack_record(&all, kind, &record)) {
        uint64_t number = unpack_number(&record, UINT32_MAX);
        if (unpack_expect(&record, number < handover->listener_count) &&
            handover->listeners[number]->lane_state == lane_state)
            error = load(handover, handover->listeners[number], &record);
    }
    return error;
}

/* TCP sessions are dealt out in turn, and a UDP session follows its socket. */
void sessions_load(struct handover *handover, struct lane_state *lane_state)
{
    int error = deal_out(handover, lane_state, RECORD_TCP, load_tcp);

    if (!error)
        error = deal_out(handover, lane_state, RECORD_SETUP, load_setup);
    if (!error)
        error = follow_sockets(handover, lane_state, RECORD_UDP, load_udp);
    if (!error)
        error = follow_sockets(handover, lane_state, RECORD_QUIC, load_quic);
    if (!error)
        error = follow_sockets(handover, lane_state, RECORD_HELD, held_load);
    if (error)
        handover->error = error;
}
