#include "server/admission.h"

#include <errno.h>

bool admission_refuse(struct shard *here, const struct endpoint *endpoint, enum protocol protocol,
                      enum refusal refusal, const union ip *client)
{
    static const char *const causes[REFUSAL_COUNT] = {
        [REFUSAL_MAX_SESSIONS] = "max_sessions is reached",
        [REFUSAL_DESCRIPTORS] = ("out of descriptors; " BUDGET_REMEDY),
        [REFUSAL_MEMORY] = "out of memory",
        [REFUSAL_DENIED] = "allow and deny keep it out",
        [REFUSAL_UNTRUSTED] = "it is not in accept_proxy",
        [REFUSAL_SOURCE_SESSIONS] = "max_sessions_per_source is reached",
        [REFUSAL_SOURCE_RATE] = "session_rate_per_source is reached",
        [REFUSAL_NO_UPSTREAM] = "every upstream is disabled or unresolved",
        [REFUSAL_HANDSHAKES] = "too many TLS handshakes are in progress",
    };
    static struct log_limit limits[REFUSAL_COUNT];

    counter_add(&account_tally(endpoint->account, here->index, protocol)->refused[refusal], 1);
    log_line_limited(&limits[refusal], LOG_LEVEL_WARNING,
                     "endpoint \"%s\": refused a %s client: %s (from %s)", endpoint->config->name,
                     protocol_names[protocol], causes[refusal], ip_format(client).text);
    return false;
}

bool admission_screen(struct shard *here, struct ticket *ticket, enum protocol protocol,
                      const union ip *client)
{
    const struct endpoint *endpoint = ticket->endpoint;
    const struct endpoint_config *config = endpoint->config;
    enum refusal refusal = REFUSAL_DENIED;

    if ((config->deny && cidr_set_contains(config->deny, client)) ||
        (config->allow && !cidr_set_contains(config->allow, client)))
        return admission_refuse(here, endpoint, protocol, refusal, client);
    if (!endpoint->sources)
        return true;
    ticket->source =
        sources_enter(endpoint->sources, config, client, lane_now_ms(here->lane), &refusal);
    return ticket->source || admission_refuse(here, endpoint, protocol, refusal, client);
}

static long descriptors_needed(const struct endpoint *endpoint, enum protocol protocol)
{
    return (protocol == PROTOCOL_TCP) + !endpoint->config->echo;
}

static void give_back_places(struct shard *here, const struct ticket *ticket,
                             enum protocol protocol)
{
    if (ticket->source)
        sources_leave(ticket->endpoint->sources, ticket->source, lane_now_ms(here->lane));
    ticket->endpoint->account->sessions[protocol]--;
}

bool admission_enter(struct shard *here, struct shard *shard, struct ticket *ticket,
                     enum protocol protocol, const union ip *peer, const union ip *client)
{
    struct endpoint *endpoint = ticket->endpoint;
    const struct endpoint_config *config = endpoint->config;
    struct budget *budget = &shard->server->budget;

    if (config->accept_proxy && !cidr_set_contains(config->accept_proxy, peer))
        return admission_refuse(here, endpoint, protocol, REFUSAL_UNTRUSTED, peer);
    if (client && !admission_screen(here, ticket, protocol, client))
        return false;

    uint32_t most = config->max_sessions;
    unsigned alike = ++endpoint->account->sessions[protocol];
    bool capped = most > 0 && alike + endpoint->account->sessions[!protocol] > most;
    /* UDP echo needs no descriptor, yet its table must have a cap. */
    bool table_full = most == 0 && alike > budget->capacity;

    if (capped || table_full || !budget_take(budget, descriptors_needed(endpoint, protocol))) {
        give_back_places(here, ticket, protocol);
        return admission_refuse(here, endpoint, protocol,
                                capped ? REFUSAL_MAX_SESSIONS : REFUSAL_DESCRIPTORS,
                                client ? client : peer);
    }
    shard->load++;
    endpoint_hold(endpoint);
    return true;
}

int admission_restore(struct shard *shard, struct ticket *ticket, enum protocol protocol,
                      const union ip *client)
{
    static const struct endpoint_config no_caps;
    struct endpoint *endpoint = ticket->endpoint;
    enum refusal refusal;

    if (endpoint->sources && !(ticket->source = sources_enter(endpoint->sources, &no_caps, client,
                                                              lane_now_ms(shard->lane), &refusal)))
        return -ENOMEM;
    /* They are open already, so the budget may go negative. */
    budget_give(&shard->server->budget, -descriptors_needed(endpoint, protocol));
    endpoint->account->sessions[protocol]++;
    shard->load++;
    endpoint_hold(endpoint);
    return 0;
}

void admission_leave(struct shard *shard, const struct ticket *ticket, enum protocol protocol)
{
    budget_give(&shard->server->budget, descriptors_needed(ticket->endpoint, protocol));
    give_back_places(shard, ticket, protocol);
    endpoint_release(ticket->endpoint);
    if (--shard->load == 0 && shard->draining)
        server_request_review(shard->server);
}
