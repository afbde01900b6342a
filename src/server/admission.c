#include "server/admission.h"

#include "net/system_limits.h"
#include "server/internal.h"

#include <errno.h>

enum {
    /* One is enough, except just after the capacity has fallen. */
    REPLACEMENTS_MAX = 4096
};

bool admission_refuse(struct lane_state *here, const struct endpoint_core *core,
                      enum protocol protocol, enum refusal refusal, const union ip *client)
{
    static const char *const causes[REFUSAL_COUNT] = {
        [REFUSAL_MAX_SESSIONS] = "max_sessions is reached",
        [REFUSAL_DESCRIPTORS] = ("out of descriptors; " DESCRIPTORS_REMEDY),
        [REFUSAL_MEMORY] = "out of memory",
        [REFUSAL_DENIED] = "allow and deny keep it out",
        [REFUSAL_BLOCKED] = "it is blocked; see arknetctl blocks",
        [REFUSAL_UNTRUSTED] = "it is not in accept_proxy",
        [REFUSAL_SOURCE_SESSIONS] = "max_sessions_per_source is reached",
        [REFUSAL_SOURCE_RATE] = "session_rate_per_source is reached",
        [REFUSAL_NO_UPSTREAM] = NO_UPSTREAM_CAUSE,
        [REFUSAL_QUEUE_FULL] = "queue_size is reached",
        [REFUSAL_NO_ROUTE] = "no route takes it",
        [REFUSAL_HANDSHAKES] = "too many TLS handshakes are in progress",
        [REFUSAL_PORTS] = ("out of local ports; " PORTS_REMEDY),
    };
    static struct log_limit limits[REFUSAL_COUNT];

    counter_add(&stats_counters(core->stats, here->index, protocol)->refused[refusal], 1);
    if (censuses_are_listening(&here->shared->censuses))
        censuses_note(&here->shared->censuses,
                      (struct census_sample){.client = client, .is_refusal = true});
    log_line_limited(&limits[refusal], LOG_LEVEL_WARNING,
                     "endpoint \"%s\": refused a %s client: %s (from %s)", core->name,
                     protocol_names[protocol], causes[refusal], ip_format(client).text);
    return false;
}

static bool rules_admit(struct lane_state *here, const struct endpoint_config *config,
                        const struct endpoint_core *core, enum protocol protocol,
                        const union ip *client)
{
    if (blocklist_refuses(&here->shared->blocklist, client))
        return admission_refuse(here, core, protocol, REFUSAL_BLOCKED, client);
    if ((config->deny && cidr_set_contains(config->deny, client)) ||
        (config->allow && !cidr_set_contains(config->allow, client)))
        return admission_refuse(here, core, protocol, REFUSAL_DENIED, client);
    return true;
}

static bool is_trusted(struct lane_state *here, const struct endpoint *endpoint,
                       enum protocol protocol, const union ip *peer)
{
    const struct cidr_set *proxies = endpoint->config->accept_proxy;

    return !proxies || cidr_set_contains(proxies, peer) ||
           admission_refuse(here, endpoint->core, protocol, REFUSAL_UNTRUSTED, peer);
}

bool admission_follows_rules(struct lane_state *here, const struct endpoint *endpoint,
                             enum protocol protocol, const union ip *peer, const union ip *client)
{
    return is_trusted(here, endpoint, protocol, peer) &&
           rules_admit(here, endpoint->config, endpoint->core, protocol, client);
}

bool admission_screen(struct lane_state *here, const struct endpoint_config *config,
                      struct admission *admission, enum protocol protocol, const union ip *client)
{
    const struct endpoint_core *core = admission->core;
    enum refusal refusal = REFUSAL_DENIED;

    if (!rules_admit(here, config, core, protocol, client))
        return false;
    if (!core->source_limits)
        return true;
    admission->source =
        source_limits_enter(core->source_limits, config, client, lane_now_ms(here->lane), &refusal);
    return admission->source || admission_refuse(here, core, protocol, refusal, client);
}

static long descriptors_needed(const struct endpoint_core *core, enum protocol protocol)
{
    return (protocol == PROTOCOL_TCP) + !core->echo;
}

/* A UDP socket takes a whole port, where TCP shares each among all upstreams. */
static long ports_needed(const struct endpoint_core *core, enum protocol protocol)
{
    return protocol == PROTOCOL_UDP && !core->echo;
}

/* Returns REFUSAL_COUNT if the session, which is counted already, has all that it needs. */
static enum refusal take_resources(const struct endpoint *endpoint, enum protocol protocol)
{
    const struct endpoint_core *core = endpoint->core;
    long capacity = core->share->quotas->of[RESOURCE_DESCRIPTORS].capacity;

    /* UDP echo needs no descriptor, yet its table must have a cap. */
    if ((endpoint->config->max_sessions == 0 && (long)core->stats->sessions[protocol] > capacity) ||
        !share_take(core->share, RESOURCE_DESCRIPTORS, descriptors_needed(core, protocol)))
        return REFUSAL_DESCRIPTORS;
    if (!ports_needed(core, protocol) || share_take(core->udp->share, RESOURCE_UDP_PORTS, 1))
        return REFUSAL_COUNT;
    share_give(core->share, RESOURCE_DESCRIPTORS, descriptors_needed(core, protocol));
    return REFUSAL_PORTS;
}

/* Counts the session, and then returns as take_resources does. */
static enum refusal reserve(struct lane_state *here, const struct endpoint *endpoint,
                            enum protocol protocol)
{
    const struct endpoint_core *core = endpoint->core;
    uint32_t max = endpoint->config->max_sessions;
    unsigned alike = ++core->stats->sessions[protocol];

    if (max > 0 && alike + core->stats->sessions[!protocol] > max)
        return REFUSAL_MAX_SESSIONS;
    if (ports_needed(core, protocol)) {
        port_pool_refresh(core->udp->ports, lane_now_ms(here->lane));
        eviction_make_room(here, core->udp->ports);
    }
    if (descriptors_needed(core, protocol))
        eviction_make_room(here, NULL);

    enum refusal refusal = take_resources(endpoint, protocol);
    for (int i = 0; i < REPLACEMENTS_MAX && refusal != REFUSAL_COUNT && protocol == PROTOCOL_UDP &&
                    eviction_replace(here, core->udp);
         i++)
        refusal = take_resources(endpoint, protocol);
    return refusal;
}

/* With a `count` of -1 it takes them, whatever is left. */
static void give_resources(const struct endpoint_core *core, enum protocol protocol, long count)
{
    share_give(core->share, RESOURCE_DESCRIPTORS, count * descriptors_needed(core, protocol));
    if (ports_needed(core, protocol))
        share_give(core->udp->share, RESOURCE_UDP_PORTS, count);
}

void admission_release_source(struct lane_state *here, const struct admission *admission)
{
    if (admission->source)
        source_limits_leave(admission->core->source_limits, admission->source,
                            lane_now_ms(here->lane));
}

static void release_limits(struct lane_state *here, const struct admission *admission,
                           enum protocol protocol)
{
    admission_release_source(here, admission);
    admission->core->stats->sessions[protocol]--;
}

bool admission_allows(struct lane_state *here, const struct endpoint *endpoint,
                      struct admission *admission, enum protocol protocol, const union ip *peer,
                      const union ip *client)
{
    *admission = (struct admission){.core = endpoint->core};
    return is_trusted(here, endpoint, protocol, peer) &&
           (!client || admission_screen(here, endpoint->config, admission, protocol, client));
}

bool admission_enter(struct lane_state *here, struct lane_state *lane_state,
                     const struct endpoint *endpoint, struct admission *admission,
                     enum protocol protocol, const union ip *peer, const union ip *client)
{
    if (!admission_allows(here, endpoint, admission, protocol, peer, client))
        return false;

    enum refusal refusal = reserve(here, endpoint, protocol);
    if (refusal != REFUSAL_COUNT) {
        release_limits(here, admission, protocol);
        return admission_refuse(here, endpoint->core, protocol, refusal, client ? client : peer);
    }
    lane_state->load++;
    endpoint_core_hold(endpoint->core);
    return true;
}

int admission_restore(struct lane_state *lane_state, struct admission *admission,
                      enum protocol protocol, const union ip *client)
{
    static const struct endpoint_config no_caps;
    struct endpoint_core *core = admission->core;
    enum refusal refusal;

    if (client && core->source_limits &&
        !(admission->source = source_limits_enter(core->source_limits, &no_caps, client,
                                                  lane_now_ms(lane_state->lane), &refusal)))
        return -ENOMEM;
    /* They are open already, so the quotas may be overdrawn. */
    give_resources(core, protocol, -1);
    core->stats->sessions[protocol]++;
    lane_state->load++;
    endpoint_core_hold(core);
    return 0;
}

void admission_leave(struct lane_state *lane_state, const struct admission *admission,
                     enum protocol protocol)
{
    give_resources(admission->core, protocol, 1);
    release_limits(lane_state, admission, protocol);
    endpoint_core_release(admission->core);
    lane_state_unload(lane_state);
}
