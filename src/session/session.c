#include "session/session.h"

#include "session/foreach.h"
#include "session/throttle.h"

#include <stdio.h>
#include <string.h>
#include <sys/un.h>

enum {
    CUTS_PER_TURN = 256
};

void session_begin(struct session *session, const struct session_kind *kind,
                   struct lane_state *lane_state, const struct admission *admission,
                   const union ip *client, uint64_t id)
{
    session->kind = kind;
    session->lane_state = lane_state;
    session->admission = *admission;
    session->counters = stats_counters(admission->core->stats, lane_state->index, kind->protocol);
    counter_add(&session->counters->opened, id == 0);
    session->client = *client;
    if (id == 0)
        id = ++lane_state->shared->last_session_id;
    session->id = id & INT64_MAX;
    session->started_ms = lane_now_ms(lane_state->lane);
    session->active_ms = session->started_ms;
    list_insert(&lane_state->sessions, &session->link);
    socket_pool_give_way(&lane_state->tcp_sockets);
    socket_pool_give_way(&lane_state->udp_sockets);
}

void session_set_route(struct session *session, const struct endpoint *endpoint, size_t route)
{
    struct route_stats *stats = endpoint_route_stats(endpoint, route);

    /* A set-up that begins anew after an upgrade has been counted already. */
    if (stats && stats != session->route)
        stats->opened++;
    route_stats_leave(session->route);
    session->route = route_stats_enter(stats);
}

struct balance_request session_balance_request(const struct session *session,
                                               const struct upstream_group *group,
                                               uint16_t port_offset)
{
    return (struct balance_request){
        .settings = group_settings(group),
        .client = &session->client,
        .port_offset = port_offset,
        .udp = session->kind->protocol == PROTOCOL_UDP,
        .now_ms = lane_now_ms(session_lane(session)),
    };
}

bool session_choose(struct session *session, struct upstream_group *group,
                    const struct balance_request *request, struct tried *tried)
{
    struct upstream *next = group_choose(group, request, tried);

    if (!next)
        return false;
    upstream_leave(session->chosen);
    session->chosen = next;
    return true;
}

const char *session_upstream_path(const struct session *session)
{
    return session->chosen && session->upstream.sa.sa_family == AF_UNIX
               ? session->chosen->address.name
               : NULL;
}

const char *session_server_name(const struct session *session)
{
    return session->kind->server_name ? session->kind->server_name(session) : NULL;
}

void session_log_ended(const struct session *session, enum close_reason reason)
{
    const char *path = session_upstream_path(session);
    char unix_address[sizeof "unix:" + sizeof(struct sockaddr_un)];
    struct ip_text client = ip_format(&session->client);
    struct ip_text address = ip_format(&session->upstream);
    const char *upstream = session->upstream.sa.sa_family == AF_UNSPEC ? NULL : address.text;
    const struct log_field fields[] = {
        {"id", LOG_FIELD_NUMBER, .number = session->id},
        {"endpoint", LOG_FIELD_QUOTED, .text = session_endpoint(session)->name},
        {"protocol", LOG_FIELD_WORD, .text = protocol_names[session->kind->protocol]},
        {"client", LOG_FIELD_WORD, .text = client.text},
        {"upstream", path ? LOG_FIELD_QUOTED : LOG_FIELD_WORD,
         .text = path ? unix_address : upstream},
        {"duration_ms", LOG_FIELD_NUMBER,
         .number = lane_now_ms(session_lane(session)) - session->started_ms},
        {"bytes_in", LOG_FIELD_NUMBER, .number = session->bytes[SIDE_CLIENT]},
        {"bytes_out", LOG_FIELD_NUMBER, .number = session->bytes[SIDE_UPSTREAM]},
        {"reason", LOG_FIELD_WORD, .text = close_reason_names[reason]},
        {"server_name", LOG_FIELD_QUOTED, .text = session_server_name(session)},
        {"route", LOG_FIELD_QUOTED, .text = session->route ? session->route->name : NULL},
    };

    if (path)
        snprintf(unix_address, sizeof unix_address, "unix:%s", path);
    log_record("session", fields, ARRAY_LENGTH(fields));
}

struct census_sample session_sample(const struct session *session)
{
    return (struct census_sample){
        .client = &session->client,
        .id = session->id,
        .age_ms = lane_now_ms(session_lane(session)) - session->started_ms,
        .bytes = {session->bytes[SIDE_CLIENT], session->bytes[SIDE_UPSTREAM]},
    };
}

void session_finish(struct session *session, enum close_reason reason)
{
    if (session->lane_state->shared->log_sessions && session_endpoint(session)->log_sessions &&
        !session->frozen)
        session_log_ended(session, reason);
    if (censuses_are_listening(&session->lane_state->shared->censuses) && !session->frozen)
        censuses_note(&session->lane_state->shared->censuses, session_sample(session));
    timer_cancel(session_lane(session), &session->timer);
    throttle_clear(session);
    counter_add(&session->counters->closed[reason], 1);
    foreach_session_skip(session);
    list_remove(&session->link);
    route_stats_leave(session->route);
    upstream_leave(session->chosen);
    admission_leave(session->lane_state, &session->admission, session->kind->protocol);
}

/* One that is being set up looks for itself, and tries another upstream. */
static bool has_lost_its_upstream(const struct session *session)
{
    return session->chosen && !session->frozen && !session->kind->is_being_set_up &&
           upstream_has_lost(session->chosen, &session->upstream, session->started_ms);
}

void session_notify_all(struct lane_state *lane_state, enum session_event event)
{
    unsigned cuts = 0;

    LIST_EACH (link, &lane_state->sessions) {
        struct session *session = CONTAINER_OF(link, struct session, link);

        if (event == SESSIONS_CUT && cuts++ == CUTS_PER_TURN)
            return;
        if (event == SESSIONS_CUT || (event == SESSIONS_HAND_OVER && session->frozen))
            session_close(session, CLOSE_STOPPED);
        else if (event == SESSIONS_THAW && session->frozen)
            session->kind->thaw(session);
        else if (event == SESSIONS_REVIEW && has_lost_its_upstream(session))
            session_close(session, CLOSE_UPSTREAM_DOWN);
        else if (event == SESSIONS_DRAIN && session->kind->drain)
            session->kind->drain(session);
    }
}

bool session_would_loop(const struct session *session, const union ip *upstream,
                        const union ip *asked)
{
    if (!ip_equal(upstream, asked))
        return false;
    LOG_LIMITED(LOG_LEVEL_ERROR,
                "endpoint \"%s\": refused to forward to its own address %s; forward to another "
                "port, or listen on fewer addresses",
                session_endpoint(session)->name, ip_format(asked).text);
    return true;
}

void session_log_unreachable(const struct session *session, struct failure failure)
{
    static const char *const verdicts[] = {
        [BLAME_NOBODY] = "lost a packet on the way to",
        [BLAME_LOCAL] = "this machine cannot send to",
        [BLAME_ROUTE] = "cannot reach",
        [BLAME_SERVER] = "cannot reach",
    };
    static struct log_limit limits[ARRAY_LENGTH(verdicts)];

    log_line_limited(
        &limits[failure.blame], LOG_LEVEL_WARNING, "endpoint \"%s\": %s upstream %s: %s",
        session_endpoint(session)->name, verdicts[failure.blame],
        session->chosen ? session->chosen->address.text : ip_format(&session->upstream).text,
        failure.text);
}

void session_log_own_source(const struct session *session, const struct outgoing *outgoing)
{
    if (outgoing->client && session->upstream.sa.sa_family != AF_UNIX &&
        !outgoing_is_transparent(outgoing, &session->upstream))
        LOG_LIMITED(
            LOG_LEVEL_WARNING,
            "endpoint \"%s\": upstream %s sees this machine's address for client %s, since %s",
            session_endpoint(session)->name, ip_format(&session->upstream).text,
            ip_format(outgoing->client).text,
            outgoing->client->sa.sa_family == AF_UNIX ||
                    outgoing->client->sa.sa_family == session->upstream.sa.sa_family
                ? "it could not answer to the client's"
                : "their families differ; add an upstream of the client's family");
}
