#include "server/lane_state.h"

#include "net/quic/initial.h"
#include "server/internal.h"
#include "server/listener.h"

#include <errno.h>
#include <stdlib.h>

enum {
    ACCEPTED_MAX = 4096
};

static void receive_connection(void *owner, void *connection)
{
    listener_receive(owner, connection);
}

struct lane_state *lane_state_create(struct server *server, struct lane *lane, unsigned index)
{
    struct lane_state *lane_state = calloc(1, sizeof *lane_state);

    if (!lane_state)
        return NULL;
    lane_state->server = server;
    lane_state->shared = &server->shared;
    lane_state->lane = lane;
    lane_state->index = index;
    lane_state->pipes = (struct pipe_pool){.lane = lane, .share = server->shared.spares};
    lane_state->udp_sockets.lane = lane;
    lane_state->udp_sockets.share = server->shared.spares;
    lane_state->udp_sockets.type = SOCK_DGRAM;
    lane_state->tcp_sockets.lane = lane;
    lane_state->tcp_sockets.share = server->shared.spares;
    lane_state->tcp_sockets.type = SOCK_STREAM;
    list_init(&lane_state->finished_exchanges);
    list_init(&lane_state->sessions);
    list_init(&lane_state->iterators);
    if (table_init(&lane_state->udp_sessions) < 0 || table_init(&lane_state->quic_flows) < 0 ||
        channel_create(lane, sizeof(struct connection), ACCEPTED_MAX, receive_connection,
                       lane_state, &lane_state->accepted) < 0) {
        lane_state_destroy(lane_state);
        return NULL;
    }
    return lane_state;
}

void lane_state_destroy(struct lane_state *lane_state)
{
    if (!lane_state)
        return;
    channel_destroy(lane_state->accepted);
    udp_rx_destroy(lane_state->udp_rx);
    udp_tx_destroy(lane_state->udp_tx);
    quic_cipher_destroy(lane_state->quic_cipher);
    free(lane_state->partial_hellos);
    free(lane_state);
}

int lane_state_enable_udp(struct lane_state *lane_state)
{
    if (!lane_state->udp_rx)
        lane_state->udp_rx = udp_rx_create();
    if (!lane_state->udp_tx)
        lane_state->udp_tx = udp_tx_create();
    return lane_state->udp_rx && lane_state->udp_tx ? 0 : -ENOMEM;
}

static void flush(struct lane_state *lane_state)
{
    udp_tx_flush(lane_state->udp_tx);
    udp_rx_clear(lane_state->udp_rx);
}

static void flush_at_end_of_turn(struct task *task)
{
    struct lane_state *lane_state = CONTAINER_OF(task, struct lane_state, flush);

    lane_state->flush_deferred = false;
    flush(lane_state);
}

int lane_state_receive(struct lane_state *lane_state, int fd, struct udp_rx_hint *rx_hint,
                       const struct udp_message **messages)
{
    if (udp_rx_is_full(lane_state->udp_rx))
        flush(lane_state);
    if (!lane_state->flush_deferred) {
        lane_state->small_message_ms = lane_now_ms(lane_state->lane);
        lane_state->flush_deferred = true;
        lane_state->flush.run = flush_at_end_of_turn;
        lane_defer(lane_state->lane, &lane_state->flush);
    }
    return udp_rx_receive(lane_state->udp_rx, fd, rx_hint, messages);
}

struct lane_state *lane_state_least_loaded(struct lane_state *asking,
                                           const struct lane_state *shunned)
{
    struct server *server = asking->server;
    unsigned start = asking->next_lane++;
    struct lane_state *best = asking->index >= server->first_session_lane ? asking : NULL;

    for (unsigned i = 0; i < server_session_lanes(server); i++) {
        struct lane_state *lane_state = server_session_lane(server, start + i);
        if (lane_state != shunned && (!best || lane_state->load < best->load))
            best = lane_state;
    }
    return best;
}

void lane_state_unload(struct lane_state *lane_state)
{
    if (--lane_state->load == 0 && lane_state->draining)
        server_request_advance(lane_state->server);
}
