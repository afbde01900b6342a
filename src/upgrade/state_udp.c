/* The records of UDP sessions, QUIC flows and the datagrams that have no session yet. */
#include "server/binding.h"
#include "session/udp/evict.h"
#include "session/udp/exchange.h"
#include "session/udp/flow.h"
#include "session/udp/quic_flow.h"
#include "session/udp/quic_partial.h"
#include "upgrade/state_sessions.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

static void quic_save(struct wire_message *message, const struct quic_flow *flow)
{
    const struct quic_target *target = quic_connection_target(flow->connection);
    struct quic_progress progress;

    quic_flow_get_progress(flow, &progress);
    pack_text(message, progress.hello.name);
    pack_bytes(message, progress.hello.alpn, progress.hello.alpn_size);
    pack_text(message, target->upstream);
    pack_ip(message, &target->address);
    pack_number(message, progress.has_id);
    pack_bytes(message, progress.id.bytes, progress.id.size);
    pack_number(message, progress.known_count);
    for (unsigned i = 0; i < progress.known_count; i++) {
        pack_bytes(message, progress.known[i].id.bytes, progress.known[i].id.size);
        pack_number(message, progress.known[i].is_servers);
    }
}

/* Returns how many bytes there were, or 0 if they do not fit. */
static size_t load_bytes(struct wire_reader *record, void *out, size_t room)
{
    size_t size;
    const char *bytes = unpack_bytes(record, &size);

    if (!unpack_expect(record, size <= room))
        return 0;
    memcpy(out, bytes, size);
    return size;
}

static struct quic_id load_id(struct wire_reader *record)
{
    struct quic_id id = {0};

    id.size = (uint8_t)load_bytes(record, id.bytes, QUIC_ID_MAX);
    return id;
}

static void load_hello(struct wire_reader *record, struct client_hello *hello)
{
    const char *name = unpack_text(record);
    size_t at = 0;

    *(char *)mempcpy(hello->name, name, strnlen(name, HELLO_NAME_BYTES - 1)) = '\0';
    hello->alpn_size = load_bytes(record, hello->alpn, HELLO_ALPN_BYTES);
    while (at < hello->alpn_size && hello->alpn[at] > 0)
        at += 1U + hello->alpn[at];
    unpack_expect(record, at == hello->alpn_size);
}

static void quic_load(struct wire_reader *record, struct quic_progress *progress,
                      struct quic_target *target)
{
    load_hello(record, &progress->hello);
    target->upstream = unpack_text(record);
    target->address = unpack_ip(record);
    progress->has_id = unpack_flag(record);
    progress->id = load_id(record);
    progress->known_count = (unsigned)unpack_number(record, QUIC_IDS_KEPT);
    for (unsigned i = 0; i < progress->known_count; i++) {
        progress->known[i].id = load_id(record);
        progress->known[i].is_servers = unpack_flag(record);
    }
}

static void udp_key_save(struct wire_message *message, const struct udp_key *key)
{
    pack_ip(message, &key->peer);
    pack_ip(message, &key->local);
    pack_ip(message, &key->named.client);
    pack_ip(message, &key->named.destination);
}

static void udp_key_load(struct wire_reader *record, struct udp_key *key)
{
    key->peer = unpack_ip(record);
    key->local = unpack_ip(record);
    key->named.client = unpack_ip(record);
    key->named.destination = unpack_ip(record);
}

void udp_session_save(struct wire_message *message, const struct udp_session *udp)
{
    static const struct exchange_progress of_a_flow;
    const struct exchange_progress *progress =
        udp->session.kind == &exchange_kind ? exchange_progress(udp) : &of_a_flow;

    pack_number(message, udp->listener->number);
    if (udp->session.kind == &quic_flow_kind)
        quic_save(message, CONTAINER_OF(udp, struct quic_flow, udp));
    session_save_common(message, &udp->session);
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

    if (!session_load_common(handover, listener->lane_state, record, PROTOCOL_UDP, false, &saved))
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
    session_restore_common(&udp->session, &saved);
    udp->overflows = overflows;
    return 0;
}

int udp_session_load(struct handover *handover, struct listener *listener,
                     struct wire_reader *record)
{
    return load_udp_fields(handover, listener, record, NULL, NULL);
}

int quic_flow_load(struct handover *handover, struct listener *listener, struct wire_reader *record)
{
    struct quic_progress progress;
    struct quic_target target;

    quic_load(record, &progress, &target);
    return load_udp_fields(handover, listener, record, &progress, &target);
}

static void save_held(void *context, const struct listener *listener, const struct held_run *held)
{
    struct wire_message *message = context;
    size_t start = pack_record(message, RECORD_HELD);

    pack_number(message, listener->number);
    udp_key_save(message, &held->key);
    pack_number(message, held->run.tos);
    pack_number(message, held->run.segment);
    pack_bytes(message, held->run.bytes, held->run.size);
    pack_record_end(message, start);
}

void held_save(struct wire_message *message, const struct listener *listener)
{
    udp_hold_visit(listener, save_held, message);
}

void partial_hellos_save(struct wire_message *message, struct lane_state *lane_state)
{
    partial_hellos_visit(lane_state, save_held, message);
}

static bool is_ip(const union ip *ip)
{
    return ip->sa.sa_family == AF_INET || ip->sa.sa_family == AF_INET6;
}

int held_load(struct handover *handover, struct listener *listener, struct wire_reader *record)
{
    struct udp_key key = {0};
    struct datagram_run run;

    (void)handover;
    udp_key_load(record, &key);
    run.tos = (uint8_t)unpack_number(record, UINT8_MAX);
    run.segment = (size_t)unpack_number(record, UINT16_MAX);
    run.bytes = (char *)unpack_bytes(record, &run.size);
    if (!unpack_expect(record, listener->binding->spec.protocol == PROTOCOL_UDP &&
                                   is_ip(&key.peer) && is_ip(&key.local) &&
                                   is_ip(udp_key_client(&key)) &&
                                   (run.segment > 0 || run.size == 0)))
        return 0;
    return udp_hold_adopt(listener, &key, &run) ? 0 : -ENOMEM;
}
