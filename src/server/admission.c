#include "server/admission.h"

#include "net/system_limits.h"
#include "server/internal.h"

#include <errno.h>

bool admission_refuse(struct lane_state *here, const struct endpoint *endpoint,
                      enum protocol protocol, enum refusal refusal, const union ip *client)
{
    static const char *const causes[REFUSAL_COUNT] = {
        [REFUSAL_MAX_SESSIONS] = "max_sessions is reached",
        [REFUSAL_DESCRIPTORS] = ("out of descriptors; " DESCRIPTORS_REMEDY),
        [REFUSAL_MEMORY] = "out of memory",
        [REFUSAL_DENIED] = "allow and deny keep it out",
        [REFUSAL_UNTRUSTED] = "it is not in accept_proxy",
        [REFUSAL_SOURCE_SESSIONS] = "max_sessions_per_source is reached",
        [REFUSAL_SOURCE_RATE] = "session_rate_per_source is reached",
        [REFUSAL_NO_UPSTREAM] = "every upstream is disabled or unresolved",
        [REFUSAL_HANDSHAKES] = "too many TLS handshakes are in progress",
    };
    static struct log_limit limits[REFUSAL_COUNT];

    counter_add(&stats_counters(endpoint->stats, here->index, protocol)->refused[refusal], 1);
    log_line_limited(&limits[refusal], LOG_LEVEL_WARNING,
                     "endpoint \"%s\": refused a %s client: %s (from %s)", endpoint->config->name,
                     protocol_names[protocol], causes[refusal], ip_format(client).text);
    return false;
}

bool admission_screen(struct lane_state *here, struct admission *admission, enum protocol protocol,
                      const union ip *client)
{
    const struct endpoint *endpoint = admission->endpoint;
    const struct endpoint_config *config = endpoint->config;
    enum refusal refusal = REFUSAL_DENIED;

    if ((config->deny && cidr_set_contains(config->deny, client)) ||
        (config->allow && !cidr_set_contains(config->allow, client)))
        return admission_refuse(here, endpoint, protocol, refusal, client);
    if (!endpoint->source_limits)
        return true;
    admission->source = source_limits_enter(endpoint->source_limits, config, client,
                                            lane_now_ms(here->lane), &refusal);
    return admission->source || admission_refuse(here, endpoint, protocol, refusal, client);
}

static long descriptors_needed(const struct endpoint *endpoint, enum protocol protocol)
{
    return (protocol == PROTOCOL_TCP) + !endpoint->config->echo;
}

static void release_limits(struct lane_state *here, const struct admission *admission,
                           enum protocol protocol)
{
    if (admission->source)
        source_limits_leave(admission->endpoint->source_limits, admission->source,
                            lane_now_ms(here->lane));
    admission->endpoint->stats->sessions[protocol]--;
}

bool admission_enter(struct lane_state *here, struct lane_state *lane_state,
                     struct admission *admission, enum protocol protocol, const union ip *peer,
                     const union ip *client)
{
    struct endpoint *endpoint = admission->endpoint;
    const struct endpoint_config *config = endpoint->config;

    if (config->accept_proxy && !cidr_set_contains(config->accept_proxy, peer))
        return admission_refuse(here, endpoint, protocol, REFUSAL_UNTRUSTED, peer);
    if (client && !admission_screen(here, admission, protocol, client))
        return false;

    uint32_t max = config->max_sessions;
    unsigned alike = ++endpoint->stats->sessions[protocol];
    bool capped = max > 0 && alike + endpoint->stats->sessions[!protocol] > max;
    /* UDP echo needs no descriptor, yet its table must have a cap. */
    bool table_full =
        max == 0 && (long)alike > lane_state->shared->quotas.of[RESOURCE_DESCRIPTORS].capacity;

    if (capped || table_full ||
        !share_take(endpoint->share, RESOURCE_DESCRIPTORS,
                    descriptors_needed(endpoint, protocol))) {
        release_limits(here, admission, protocol);
        return admission_refuse(here, endpoint, protocol,
                                capped ? REFUSAL_MAX_SESSIONS : REFUSAL_DESCRIPTORS,
                                client ? client : peer);
    }
    lane_state->load++;
    endpoint_hold(endpoint);
    return true;
}

int admission_restore(struct lane_state *lane_state, struct admission *admission,
                      enum protocol protocol, const union ip *client)
{
    static const struct endpoint_config no_caps;
    struct endpoint *endpoint = admission->endpoint;
    enum refusal refusal;

    if (endpoint->source_limits &&
        !(admission->source = source_limits_enter(endpoint->source_limits, &no_caps, client,
                                                  lane_now_ms(lane_state->lane), &refusal)))
        return -ENOMEM;
    /* They are open already, so the quota may be overdrawn. */
    share_give(endpoint->share, RESOURCE_DESCRIPTORS, -descriptors_needed(endpoint, protocol));
    endpoint->stats->sessions[protocol]++;
    lane_state->load++;
    endpoint_hold(endpoint);
    return 0;
}

void admission_leave(struct lane_state *lane_state, const struct admission *admission,
                     enum protocol protocol)
{
    share_give(admission->endpoint->share, RESOURCE_DESCRIPTORS,
               descriptors_needed(admission->endpoint, protocol));
    release_limits(lane_state, admission, protocol);
    endpoint_release(admission->endpoint);
    if (--lane_state->load == 0 && lane_state->draining)
        server_request_advance(lane_state->server);
}
