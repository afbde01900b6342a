#include "session/udp/offload.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/macros.h"
#include "net/socket.h"
#include "offload/offload.h"
#include "server/endpoint.h"
#include "session/udp/evict.h"
#include "session/udp/quic_dispatch.h"
#include "session/udp/quic_flow.h"
#include "session/udp/review.h"
#include "session/udp/upstream_socket.h"

enum {
    /* With many flows both intervals grow, so that the work in a second is bounded. */
    POLL_MS = 100,
    POLLS_PER_MS = 20,
    ROUTE_CHECK_MS = 1000,
    ROUTE_CHECKS_PER_MS = 1,

    POLL_GRID_MS = 20, /* so that many flows share one wake-up */
    CATCH_UP_MS = 500, /* after this long, taking the load matters more than the order */
};

struct udp_offload {
    struct udp_session *udp;
    enum offload_state state;
    struct timer poll;
    bool is_poll_urgent;
    bool client_has_sent; /* through the kernel, since the last review */
    uint64_t route_check_ms;
    struct offload_entry entry;
    struct progress {
        uint64_t datagrams; /* of the program's, that have been collected */
        uint64_t bytes;
        uint64_t received;        /* by user space, to compare with what the program has passed */
        uint64_t behind_since_ms; /* or 0 */
    } progress[2];
};

static struct server_shared *shared_of(const struct udp_offload *flow)
{
    return flow->udp->session.lane_state->shared;
}

/* The status counts as new whatever is in no other state. */
static void set_state(struct udp_offload *flow, enum offload_state state)
{
    atomic_uint *counts = session_endpoint(&flow->udp->session)->stats->offload;

    if (flow->state == state)
        return;
    if (flow->state != OFFLOAD_NEW)
        counts[flow->state]--;
    if (state != OFFLOAD_NEW)
        counts[state]++;
    flow->state = state;
}

static void book(struct udp_offload *flow, enum side side, const struct offload_direction *counts)
{
    struct udp_session *udp = flow->udp;
    struct progress *progress = &flow->progress[side];
    uint64_t datagrams = counts->datagrams - progress->datagrams;
    uint64_t bytes = counts->bytes - progress->bytes;

    if (datagrams == 0 && bytes == 0)
        return;
    progress->datagrams = counts->datagrams;
    progress->bytes = counts->bytes;
    session_count(&udp->session, side, (size_t)bytes);
    counter_add(&udp->session.counters->datagrams[side], datagrams);
    counter_add(&udp->session.counters->offloaded, datagrams);
    if (udp->rank != RANK_STEADY)
        udp_rank_traffic(udp, side);
    flow->client_has_sent |= side == SIDE_CLIENT;
    if (side == SIDE_UPSTREAM) {
        udp->unanswered_since_ms = 0;
        udp->reviewed_ms = 0;
    } else if (udp->unanswered_since_ms == 0) {
        udp->unanswered_since_ms = udp->session.active_ms;
    }
}

void udp_offload_collect(struct udp_session *udp)
{
    struct udp_offload *flow = udp->offload;

    for (enum side side = SIDE_CLIENT; flow->entry.directions && side <= SIDE_UPSTREAM; side++) {
        struct offload_direction counts = offload_read(&flow->entry, side);

        book(flow, side, &counts);
    }
}

static void withdraw(struct udp_offload *flow, enum offload_state reason)
{
    struct offload_direction last[2];

    set_state(flow, reason);
    if (!flow->entry.directions)
        return;
    offload_remove(shared_of(flow)->offload, &flow->entry, last);
    book(flow, SIDE_CLIENT, &last[SIDE_CLIENT]);
    book(flow, SIDE_UPSTREAM, &last[SIDE_UPSTREAM]);
}

/* A flow keeps the settings that it began with, which may be from before the key was set. */
static bool needs_user_space(const struct udp_session *udp)
{
    const struct endpoint_core *core = session_endpoint(&udp->session);

    return core->echo || core->datagram_rate_per_source || core->bandwidth->is_capped ||
           udp->sends_header || udp->listener->proxied;
}

static void check_route(struct udp_offload *flow, uint64_t now_ms)
{
    const struct udp_session *udp = flow->udp;
    struct offload *offload = shared_of(flow)->offload;
    struct offload_side sides[2] = {
        [SIDE_CLIENT] = {udp->listener->watch.fd, udp->key.local, udp->key.peer},
        [SIDE_UPSTREAM] = {udp->upstream.fd, socket_local_address(udp->upstream.fd),
                           udp->session.upstream},
    };
    struct offload_hop hops[2];
    struct socket_source source;

    if (socket_get_source(udp->upstream.fd, &source) == 0 && source.is_foreign)
        return withdraw(flow, OFFLOAD_SETTINGS);
    ip_unmap(&sides[SIDE_CLIENT].local);
    ip_unmap(&sides[SIDE_CLIENT].peer);
    enum offload_state state = offload_find_hops(offload, sides, now_ms, hops);
    if (state != OFFLOAD_ACTIVE)
        return withdraw(flow, state);
    if (flow->entry.directions && flow->entry.leaves_quic == quic_is_expected(udp->listener) &&
        memcmp(hops, flow->entry.hops, sizeof hops) == 0)
        return;
    withdraw(flow, OFFLOAD_UNCONFIRMED);
    memset(flow->progress, 0, sizeof flow->progress);
    flow->entry.keep_tos = session_endpoint(&udp->session)->keep_tos;
    flow->entry.leaves_quic = quic_is_expected(udp->listener);
    if (!offload_add(offload, &flow->entry, sides, hops))
        set_state(flow, OFFLOAD_FULL);
}

/*
 * The program must have seen both peers send with the addresses that the sockets know. Otherwise
 * there is NAT on this machine, which offloaded datagrams would miss, or the route is asymmetric.
 */
static bool is_confirmed(const struct udp_offload *flow)
{
    return flow->entry.directions && offload_read(&flow->entry, SIDE_CLIENT).passed > 0 &&
           offload_read(&flow->entry, SIDE_UPSTREAM).passed > 0;
}

/*
 * The program waits until user space has sent all that came before, so that nothing overtakes.
 * The counts alone do not show that, because datagrams from before the rule may be in the socket.
 */
static void release_if_caught_up(struct udp_offload *flow, enum side side, uint64_t now_ms)
{
    struct udp_session *udp = flow->udp;
    struct progress *progress = &flow->progress[side];
    struct offload_direction counts = offload_read(&flow->entry, side);
    struct pollfd socket = {side == SIDE_CLIENT ? udp->listener->watch.fd : udp->upstream.fd,
                            POLLIN, 0};

    if (counts.passed == counts.released)
        return;
    if (progress->behind_since_ms == 0)
        progress->behind_since_ms = now_ms;
    udp_tx_finish_path(udp->session.lane_state->udp_tx,
                       side == SIDE_CLIENT ? &udp->to_upstream : &udp->to_client);
    if (now_ms - progress->behind_since_ms < CATCH_UP_MS) {
        if (progress->received < counts.passed || poll(&socket, 1, 0) != 0)
            return;
        if (progress->received > counts.passed) {
            progress->received = counts.passed;
            return;
        }
    }
    offload_release(&flow->entry, side, counts.passed);
    progress->received = counts.passed;
    progress->behind_since_ms = 0;
}

static void advance(struct udp_offload *flow)
{
    uint64_t now_ms = lane_now_ms(session_lane(&flow->udp->session));

    if (!shared_of(flow)->offload)
        return set_state(flow, OFFLOAD_UNAVAILABLE);
    if (needs_user_space(flow->udp))
        return withdraw(flow, OFFLOAD_SETTINGS);
    /* The datagrams of such an address go by their connection ids. */
    if (quic_flow_find(flow->udp->session.lane_state, &flow->udp->key))
        return withdraw(flow, OFFLOAD_QUIC);
    /* In user space its next datagram moves it, or the next reply shows that the upstream is up. */
    if (!upstream_socket_is_up(flow->udp))
        return withdraw(flow, OFFLOAD_UPSTREAM_DOWN);
    if (now_ms >= flow->route_check_ms) {
        flow->route_check_ms =
            now_ms + MAX(ROUTE_CHECK_MS, shared_of(flow)->offload_flows / ROUTE_CHECKS_PER_MS);
        check_route(flow, now_ms);
    }
    if (!is_confirmed(flow))
        return;
    set_state(flow, OFFLOAD_ACTIVE);
    release_if_caught_up(flow, SIDE_CLIENT, now_ms);
    release_if_caught_up(flow, SIDE_UPSTREAM, now_ms);
}

static void on_poll(struct timer *timer)
{
    struct udp_offload *flow = CONTAINER_OF(timer, struct udp_offload, poll);
    struct udp_session *udp = flow->udp;
    const struct endpoint *endpoint = udp->listener->serving.endpoint;

    if (endpoint && !endpoint->config->offload)
        return udp_offload_end(udp);
    udp_offload_collect(udp);
    /* Its next datagram is reviewed once more, and moves it without losing its route. */
    if (flow->client_has_sent && udp_review(udp) != CLOSE_FINISHED) {
        udp->reviewed_ms = 0;
        return udp_offload_end(udp);
    }
    flow->client_has_sent = false;
    flow->is_poll_urgent = false;
    advance(flow);
    if (flow->state == OFFLOAD_UNAVAILABLE)
        return;

    struct lane *lane = session_lane(&udp->session);
    uint64_t delay_ms = MAX(POLL_MS, shared_of(flow)->offload_flows / POLLS_PER_MS);
    timer_start(lane, timer, delay_ms - (lane_now_ms(lane) + delay_ms) % POLL_GRID_MS, on_poll);
}

static void poll_soon(struct udp_offload *flow)
{
    if (!flow->is_poll_urgent)
        timer_start(session_lane(&flow->udp->session), &flow->poll, 0, on_poll);
    flow->is_poll_urgent = true;
}

/* A flow of one query and its reply is not worth a rule, and a QUIC flow can never have one. */
void udp_offload_consider(struct udp_session *udp)
{
    if (udp->offload || udp->rank < RANK_BRIEF || udp->session.bytes[SIDE_UPSTREAM] == 0 ||
        udp->session.kind == &quic_flow_kind)
        return;
    udp->offload = calloc(1, sizeof *udp->offload);
    if (!udp->offload)
        return;
    udp->offload->udp = udp;
    shared_of(udp->offload)->offload_flows++;
    poll_soon(udp->offload);
}

void udp_offload_note(struct udp_session *udp, enum side side, const struct datagram_run *run)
{
    struct udp_offload *flow = udp->offload;

    flow->progress[side].received += datagram_run_count(run);
    /* A flow without the program is not polled, and a reload may have loaded it since. */
    if (is_confirmed(flow) || (flow->state == OFFLOAD_UNAVAILABLE && shared_of(flow)->offload))
        poll_soon(flow);
}

void udp_offload_end(struct udp_session *udp)
{
    struct udp_offload *flow = udp->offload;

    withdraw(flow, OFFLOAD_NEW);
    timer_cancel(session_lane(&udp->session), &flow->poll);
    shared_of(flow)->offload_flows--;
    udp->offload = NULL;
    free(flow);
}

bool udp_offload_is_active(const struct udp_session *udp)
{
    return udp->offload->state == OFFLOAD_ACTIVE;
}
