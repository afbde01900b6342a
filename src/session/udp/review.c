#include "session/udp/review.h"

#include "net/outgoing.h"
#include "net/socket.h"
#include "session/udp/route.h"
#include "session/udp/upstream_socket.h"

enum {
    REVIEW_MS = 1000,
    REMOVED_SILENCE_MS = 5000, /* for an upstream that has answered before */
};

/* Its own upstream may be available too: with another address, or as due for a new try. */
static bool has_alternative(const struct udp_session *udp)
{
    struct upstream_group *group = udp_session_group(udp);

    return !group || group_has_available(group, lane_now_ms(session_lane(&udp->session)));
}

/* Nothing checks an upstream that a reload has removed, so its silence has to tell. */
static bool is_removed_and_silent(const struct session *session, const struct endpoint *next,
                                  uint64_t silent_ms)
{
    return (session->bytes[SIDE_UPSTREAM] == 0 || silent_ms >= REMOVED_SILENCE_MS) &&
           (!session->chosen || !registry_find(next->upstreams, session->chosen->key));
}

static bool means_no_route(int error)
{
    return failure_of_call(error).blame == BLAME_ROUTE;
}

/*
 * A socket keeps the source address and the interface that it began with. Once one is gone, IPv4
 * refuses to send, and IPv6 sends in vain. Where a new socket would do no better, the flow keeps
 * its port and waits.
 */
static bool has_lost_its_route(const struct udp_session *udp)
{
    const struct session *session = &udp->session;
    const struct upstream_group *group = udp_session_group(udp);

    if (!udp->send_failed && session->upstream.sa.sa_family != AF_INET6)
        return false;

    struct socket_source source;
    int error = socket_get_source(udp->upstream.fd, &source);
    if (!means_no_route(error ? error : outgoing_try_source(&session->upstream, &source)))
        return false;
    if (!group || group_member_count(group) > 1 || !session->chosen ||
        session->chosen->hosts_up > 1)
        return true;

    struct outgoing outgoing = group_settings_outgoing(group_settings(group), &session->client);
    return !means_no_route(outgoing_try_sources(&session->upstream, &outgoing));
}

enum close_reason udp_review(struct udp_session *udp)
{
    const struct session *session = &udp->session;
    const struct endpoint *next = udp->listener->serving.endpoint;

    if (udp->upstream.fd < 0 || !next)
        return CLOSE_FINISHED;
    if (!upstream_socket_is_up(udp) && has_alternative(udp))
        return CLOSE_UPSTREAM_DOWN;
    if (udp->unanswered_since_ms == 0)
        return CLOSE_FINISHED;

    uint64_t silent_ms = lane_now_ms(session_lane(session)) - udp->unanswered_since_ms;
    if ((uint32_t)silent_ms - udp->reviewed_ms < REVIEW_MS)
        return CLOSE_FINISHED;
    udp->reviewed_ms = (uint32_t)silent_ms;
    if (has_lost_its_route(udp))
        return CLOSE_ROUTE_CHANGED;
    udp->send_failed = false;
    return is_removed_and_silent(session, next, silent_ms) && has_alternative(udp)
               ? CLOSE_UPSTREAM_DOWN
               : CLOSE_FINISHED;
}
