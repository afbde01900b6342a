#include "session/session.h"

#include "base/text.h"
#include "session/walk.h"

#include <inttypes.h>
#include <string.h>

static long descriptors_needed(const struct endpoint *endpoint, enum protocol protocol)
{
    return (protocol == PROTOCOL_TCP) + !endpoint->config->echo;
}

void session_refuse(struct shard *here, struct endpoint *endpoint, enum protocol protocol,
                    enum refusal refusal)
{
    static const char *const causes[REFUSAL_COUNT] = {
        [REFUSAL_MAX_SESSIONS] = "max_sessions is reached",
        [REFUSAL_DESCRIPTORS] = "out of descriptors; raise the limit (LimitNOFILE, ulimit -n)",
        [REFUSAL_MEMORY] = "out of memory",
    };
    static struct log_limit limits[REFUSAL_COUNT];

    counter_add(&account_tally(endpoint->account, here->index, protocol)->refused[refusal], 1);
    log_line_limited(&limits[refusal], LOG_LEVEL_WARNING,
                     "endpoint \"%s\": refused a %s client: %s", endpoint->config->name,
                     protocol_names[protocol], causes[refusal]);
}

bool session_admit(struct shard *here, struct shard *shard, struct endpoint *endpoint,
                   enum protocol protocol)
{
    uint32_t most = endpoint->config->max_sessions;
    struct account *account = endpoint->account;
    struct budget *budget = &shard->server->budget;
    unsigned alike = ++account->sessions[protocol];
    /* UDP echo needs no descriptor, yet its table must have a cap. */
    bool table_full = most == 0 && alike > budget->capacity;

    if (most > 0 && alike + account->sessions[!protocol] > most) {
        session_refuse(here, endpoint, protocol, REFUSAL_MAX_SESSIONS);
    } else if (table_full || !budget_take(budget, descriptors_needed(endpoint, protocol))) {
        session_refuse(here, endpoint, protocol, REFUSAL_DESCRIPTORS);
    } else {
        shard->load++;
        endpoint_hold(endpoint);
        return true;
    }
    account->sessions[protocol]--;
    return false;
}

void session_withdraw(struct shard *shard, struct endpoint *endpoint, enum protocol protocol)
{
    budget_give(&shard->server->budget, descriptors_needed(endpoint, protocol));
    endpoint->account->sessions[protocol]--;
    endpoint_release(endpoint);
    if (--shard->load == 0 && shard->draining)
        server_request_review(shard->server);
}

void session_begin(struct session *session, const struct session_kind *kind, struct shard *shard,
                   struct endpoint *endpoint, const union ip *client)
{
    session->kind = kind;
    session->shard = shard;
    session->endpoint = endpoint;
    session->tally = account_tally(endpoint->account, shard->index, kind->protocol);
    counter_add(&session->tally->opened, 1);
    session->client = *client;
    session->id = ++shard->server->last_session_id;
    session->started_ms = lane_now_ms(shard->lane);
    session->active_ms = session->started_ms;
    list_insert(&shard->sessions, &session->link);
}

static void log_ended(const struct session *session, enum close_reason reason)
{
    char name[1024];

    log_record("session id=%" PRIu64 " endpoint=\"%s\" protocol=%s client=%s upstream=%s "
               "duration_ms=%" PRIu64 " bytes_in=%" PRIu64 " bytes_out=%" PRIu64 " reason=%s",
               session->id, text_quote(name, sizeof name, session->endpoint->config->name),
               protocol_names[session->kind->protocol], ip_format(&session->client).text,
               ip_format(&session->upstream).text,
               lane_now_ms(session_lane(session)) - session->started_ms,
               session->bytes[SIDE_CLIENT], session->bytes[SIDE_UPSTREAM],
               close_reason_names[reason]);
}

void session_finish(struct session *session, enum close_reason reason)
{
    if (session->shard->server->log_sessions)
        log_ended(session, reason);
    timer_cancel(session_lane(session), &session->timer);
    counter_add(&session->tally->closed[reason], 1);
    walk_step_past(session);
    list_remove(&session->link);
    session_withdraw(session->shard, session->endpoint, session->kind->protocol);
}

bool session_would_loop(const struct session *session, const union ip *asked)
{
    if (!ip_equal(&session->upstream, asked))
        return false;
    LOG_LIMITED(LOG_LEVEL_ERROR,
                "endpoint \"%s\": refused to forward to its own address %s; forward to another "
                "port, or listen on fewer addresses",
                session->endpoint->config->name, ip_format(asked).text);
    return true;
}

void session_log_unreachable(const struct session *session, int error)
{
    const struct endpoint_config *config = session->endpoint->config;

    LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": cannot reach upstream %s: %s", config->name,
                config->upstream.text, strerror(-error));
}
