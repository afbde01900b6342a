#include "session/session.h"

#include <inttypes.h>
#include <string.h>

static const char *const reason_names[] = {
    [CLOSE_FINISHED] = "finished",
    [CLOSE_CLIENT_RESET] = "client_reset",
    [CLOSE_UPSTREAM_RESET] = "upstream_reset",
    [CLOSE_CONNECT_FAILED] = "connect_failed",
    [CLOSE_CONNECT_TIMEOUT] = "connect_timeout",
    [CLOSE_IDLE_TIMEOUT] = "idle_timeout",
    [CLOSE_HALF_CLOSE_TIMEOUT] = "half_close_timeout",
    [CLOSE_STOPPED] = "stopped",
    [CLOSE_NO_RESOURCES] = "no_resources",
    [CLOSE_LOOP] = "loop",
};

const char *protocol_name(enum protocol protocol)
{
    return protocol == PROTOCOL_TCP ? "tcp" : "udp";
}

static long descriptors_needed(const struct endpoint *endpoint, enum protocol protocol)
{
    return (protocol == PROTOCOL_TCP) + !endpoint->config->echo;
}

bool session_admit(struct shard *shard, struct endpoint *endpoint, enum protocol protocol)
{
    const struct endpoint_config *config = endpoint->config;
    struct budget *budget = &shard->server->budget;
    unsigned alike = ++endpoint->sessions[protocol];

    if (config->max_sessions && alike + endpoint->sessions[!protocol] > config->max_sessions) {
        LOG_LIMITED(LOG_LEVEL_WARNING,
                    "endpoint \"%s\": refused a %s client: max_sessions (%u) is reached",
                    config->name, protocol_name(protocol), config->max_sessions);
    /* UDP echo needs no descriptor, yet its table must have a cap. */
    } else if ((!config->max_sessions && alike > budget->capacity) || !budget_take(budget, descriptors_needed(endpoint, protocol))) {
        LOG_LIMITED(LOG_LEVEL_WARNING,
                    "endpoint \"%s\": refused a %s client: out of descriptors; raise the limit "
                    "(LimitNOFILE, ulimit -n)",
                    config->name, protocol_name(protocol));
    } else {
        shard->load++;
        endpoint_hold(endpoint);
        return true;
    }
    endpoint->sessions[protocol]--;
    return false;
}

void session_withdraw(struct shard *shard, struct endpoint *endpoint, enum protocol protocol)
{
    budget_give(&shard->server->budget, descriptors_needed(endpoint, protocol));
    endpoint->sessions[protocol]--;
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
    session->client = *client;
    session->id = ++shard->server->last_session_id;
    session->started_ms = lane_now_ms(shard->lane);
    session->active_ms = session->started_ms;
    list_insert(&shard->sessions, &session->link);
}

/* Makes text safe between the double quotes of a key=value line. */
static const char *quote(char *out, size_t size, const char *text)
{
    size_t length = 0;

    for (; *text && length + 2 < size; text++) {
        if (*text == '"' || *text == '\\')
            out[length++] = '\\';
        out[length++] = *text;
    }
    out[length] = '\0';
    return out;
}

static void log_ended(const struct session *session, enum close_reason reason)
{
    char name[1024];

    log_record("session id=%" PRIu64 " endpoint=\"%s\" protocol=%s client=%s upstream=%s "
               "duration_ms=%" PRIu64 " bytes_in=%" PRIu64 " bytes_out=%" PRIu64 " reason=%s",
               session->id, quote(name, sizeof name, session->endpoint->config->name),
               protocol_name(session->kind->protocol), ip_format(&session->client).text,
               ip_format(&session->upstream).text,
               lane_now_ms(session_lane(session)) - session->started_ms,
               session->bytes[SIDE_CLIENT], session->bytes[SIDE_UPSTREAM], reason_names[reason]);
}

void session_finish(struct session *session, enum close_reason reason)
{
    if (session->shard->server->log_sessions)
        log_ended(session, reason);
    timer_cancel(session_lane(session), &session->timer);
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
