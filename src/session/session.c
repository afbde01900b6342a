#include "session/session.h"

#include "base/text.h"
#include "session/foreach.h"

#include <inttypes.h>
#include <string.h>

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
    session->counters =
        stats_counters(admission->endpoint->stats, lane_state->index, kind->protocol);
    counter_add(&session->counters->opened, id == 0);
    session->client = *client;
    if (id == 0)
        id = ++lane_state->shared->last_session_id;
    session->id = id & INT64_MAX;
    session->started_ms = lane_now_ms(lane_state->lane);
    session->active_ms = session->started_ms;
    list_insert(&lane_state->sessions, &session->link);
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

    if (!next && !session->chosen)
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": every upstream is disabled or unresolved",
                    session_config(session)->name);
    if (!next)
        return false;
    upstream_leave(session->chosen);
    session->chosen = next;
    return true;
}

static void log_ended(const struct session *session, enum close_reason reason)
{
    char name[1024];

    log_record("session id=%" PRIu64 " endpoint=\"%s\" protocol=%s client=%s upstream=%s "
               "duration_ms=%" PRIu64 " bytes_in=%" PRIu64 " bytes_out=%" PRIu64 " reason=%s",
               (uint64_t)session->id, text_quote(name, sizeof name, session_config(session)->name),
               protocol_names[session->kind->protocol], ip_format(&session->client).text,
               ip_format(&session->upstream).text,
               lane_now_ms(session_lane(session)) - session->started_ms,
               session->bytes[SIDE_CLIENT], session->bytes[SIDE_UPSTREAM],
               close_reason_names[reason]);
}

void session_finish(struct session *session, enum close_reason reason)
{
    if (session->lane_state->shared->log_sessions && !session->frozen)
        log_ended(session, reason);
    timer_cancel(session_lane(session), &session->timer);
    counter_add(&session->counters->closed[reason], 1);
    foreach_session_skip(session);
    list_remove(&session->link);
    upstream_leave(session->chosen);
    admission_leave(session->lane_state, &session->admission, session->kind->protocol);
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
                session_config(session)->name, ip_format(asked).text);
    return true;
}

void session_log_unreachable(const struct session *session, int error)
{
    const struct endpoint_config *config = session_config(session);

    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": cannot reach upstream %s: %s", config->name,
                session->chosen ? session->chosen->address.text
                                : ip_format(&session->upstream).text,
                strerror(-error));
}
