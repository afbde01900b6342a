#include "upgrade/state_sessions.h"

#include "base/text.h"
#include "server/binding.h"
#include "server/endpoint_table.h"
#include "session/tcp/setup.h"
#include "session/udp/quic_flow.h"

#include <string.h>

void session_save_common(struct wire_message *message, const struct session *session)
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

bool session_load_common(struct handover *handover, struct lane_state *lane_state,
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

void session_restore_common(struct session *session, const struct saved_session *saved)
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

void session_save(struct wire_message *message, struct session *session)
{
    enum record_kind kind = session->kind == &setup_kind       ? RECORD_SETUP
                            : session->kind == &relay_kind     ? RECORD_TCP
                            : session->kind == &quic_flow_kind ? RECORD_QUIC
                                                               : RECORD_UDP;
    size_t start = pack_record(message, kind);

    if (kind == RECORD_SETUP)
        setup_save(message, CONTAINER_OF(session, struct relay, session));
    else if (kind == RECORD_TCP)
        relay_save(message, CONTAINER_OF(session, struct relay, session));
    else
        udp_session_save(message, CONTAINER_OF(session, struct udp_session, session));
    pack_record_end(message, start);
}

static int load_in_turn(struct handover *handover, struct lane_state *lane_state,
                        enum record_kind kind,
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

static int load_by_listener(struct handover *handover, struct lane_state *lane_state,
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

/* TCP sessions go to the lanes in turn, and a UDP session follows its socket. */
void sessions_load(struct handover *handover, struct lane_state *lane_state)
{
    int error = load_in_turn(handover, lane_state, RECORD_TCP, relay_load);

    if (!error)
        error = load_in_turn(handover, lane_state, RECORD_SETUP, setup_load);
    if (!error)
        error = load_by_listener(handover, lane_state, RECORD_UDP, udp_session_load);
    if (!error)
        error = load_by_listener(handover, lane_state, RECORD_QUIC, quic_flow_load);
    if (!error)
        error = load_by_listener(handover, lane_state, RECORD_HELD, held_load);
    if (error)
        handover->error = error;
}
