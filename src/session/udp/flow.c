#include "session/udp/flow.h"

#include "server/endpoint.h"
#include "session/udp/evict.h"
#include "session/udp/internal.h"
#include "session/udp/offload.h"
#include "session/udp/upstream_socket.h"

#include <errno.h>

struct udp_session *udp_flow_find(struct lane_state *lane_state, const struct udp_key *key)
{
    struct table_entry *entry = table_find(&lane_state->udp_sessions, key, udp_key_size(key));

    return entry ? CONTAINER_OF(entry, struct udp_session, entry) : NULL;
}

static bool add_to_table(struct udp_session *udp)
{
    return table_add(&udp->session.lane_state->udp_sessions, &udp->entry, &udp->key,
                     udp_key_size(&udp->key)) == 0;
}

void udp_flow_pass(struct udp_session *udp, const struct datagram_run *run)
{
    udp_session_pass(udp, SIDE_CLIENT, run);
    /* A flow whose first datagram was over the rate has to give way too. */
    if (udp->rank == RANK_COUNT)
        udp_rank_set(udp, RANK_UNANSWERED);
    if (udp->listener->serving.endpoint && udp->listener->serving.endpoint->config->offload)
        udp_offload_consider(udp);
}

void udp_flow_relay_replies(struct udp_session *udp, uint32_t events, udp_inspect_fn *inspect)
{
    const struct udp_message *messages;

    if (events & EPOLLERR)
        upstream_socket_take_icmp(udp);
    /* The upstream may be down now, or the path narrower. */
    if (events & EPOLLERR && udp->offload)
        udp_offload_end(udp);

    int count = upstream_socket_receive(udp, &messages);
    for (int i = 0; i < count; i++) {
        if (inspect)
            inspect(udp, &messages[i].run);
        if (messages[i].truncated)
            udp_session_drop(&udp->session, DROP_TRUNCATED, 1, -EMSGSIZE);
        else
            udp_session_pass(udp, SIDE_UPSTREAM, &messages[i].run);
    }
}

static void on_upstream(struct watch *watch, uint32_t events)
{
    udp_flow_relay_replies(CONTAINER_OF(watch, struct udp_session, upstream), events, NULL);
}

static void close_flow(struct session *session, enum close_reason reason)
{
    struct udp_session *udp = CONTAINER_OF(session, struct udp_session, session);

    table_remove(&session->lane_state->udp_sessions, &udp->entry);
    udp_session_destroy(udp, reason, NULL);
}

static void thaw(struct session *session)
{
    udp_session_thaw(CONTAINER_OF(session, struct udp_session, session), on_upstream);
}

static const struct session_kind flow_kind = {
    .protocol = PROTOCOL_UDP,
    .close = close_flow,
    .state = udp_session_state,
    .collect = udp_session_collect,
    .drain = udp_session_drain,
    .freeze = udp_session_freeze,
    .thaw = thaw,
};

struct udp_session *udp_flow_open(struct listener *listener, const struct udp_key *key,
                                  size_t route)
{
    struct tried tried = {0};
    struct udp_connect how = {endpoint_group(listener->serving.endpoint, route),
                              listener->serving.port_offset, &tried, .ready = on_upstream};
    struct udp_session *udp =
        udp_session_create(&flow_kind, sizeof *udp, listener, key, route, NULL, &tried);

    if (!udp)
        return NULL;

    enum close_reason failure =
        udp->session.chosen ? upstream_socket_connect(udp, &how) : CLOSE_FINISHED;
    if (failure == CLOSE_FINISHED && add_to_table(udp))
        return udp;
    udp_session_destroy(udp, failure == CLOSE_FINISHED ? CLOSE_NO_RESOURCES : failure, NULL);
    return NULL;
}

struct udp_session *udp_flow_adopt(const struct udp_adoption *adoption)
{
    struct udp_session *udp = udp_session_restore(&flow_kind, sizeof *udp, adoption);

    return udp && add_to_table(udp) ? udp : NULL;
}
