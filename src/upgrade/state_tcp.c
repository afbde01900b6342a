/* The records of TCP sessions, those that relay and those that are being set up. */
#include "net/proxy_protocol.h"
#include "net/tls/client_hello.h"
#include "session/tcp/setup.h"
#include "upgrade/state_sessions.h"

#include <errno.h>
#include <string.h>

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
    session_restore_common(&relay->session, saved);
    relay->echo = saved->admission.core->echo;
    stream_init(&relay->streams[SIDE_UPSTREAM], -1, false);
    return relay;
}

void setup_save(struct wire_message *message, const struct relay *relay)
{
    const struct setup_origin *origin = setup_origin(relay);

    pack_number(message, origin->listen_port);
    pack_number(message, origin->port_offset);
    pack_number(message, origin->awaits_header);
    pack_ip(message, &origin->destination);
    pack_bytes(message, origin->tlvs.bytes, queue_size(&origin->tlvs));
    pack_number(message, origin->queued_ms > 0);
    pack_number(message, lane_now_ms(session_lane(&relay->session)) - origin->queued_ms);
    session_save_common(message, &relay->session);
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

int setup_load(struct handover *handover, struct lane_state *lane_state, struct wire_reader *record)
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
    if (!session_load_common(handover, lane_state, record, PROTOCOL_TCP, true, &saved))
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

void relay_save(struct wire_message *message, const struct relay *relay)
{
    session_save_common(message, &relay->session);
    pack_number(message, relay->state);
    for (unsigned side = 0; side < relay_side_count(relay); side++)
        save_side(message, &relay->streams[side], &relay->flows[side]);
    pack_text(message, relay->server_name);
}

int relay_load(struct handover *handover, struct lane_state *lane_state, struct wire_reader *record)
{
    struct saved_session saved = {0};

    if (!session_load_common(handover, lane_state, record, PROTOCOL_TCP, false, &saved))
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
