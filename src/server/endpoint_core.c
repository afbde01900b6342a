#include "server/endpoint_core.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The sessions of all routes are counted against the ports of the route that has the most. */
static const struct ip_list *widest_sources(const struct endpoint_config *config)
{
    const struct ip_list *widest = &config->settings.sources;

    for (size_t i = 0; i < config->route_count; i++)
        if (config->routes[i].udp &&
            config->routes[i].settings->sources.count > MAX(widest->count, 1))
            widest = &config->routes[i].settings->sources;
    return widest;
}

/* With other source addresses, the sessions from now on hold other ports. */
static struct udp_holdings *hold_udp(const struct endpoint_config *config,
                                     const struct endpoint_core *previous,
                                     struct server_shared *shared)
{
    struct port_pool *ports = NULL;

    if (!config->echo &&
        !(ports = udp_ports_find_pool(&shared->local_ports, widest_sources(config))))
        return NULL;
    return previous && previous->udp->ports == ports ? udp_holdings_hold(previous->udp)
                                                     : udp_holdings_create(shared, ports);
}

static void destroy(struct endpoint_core *core)
{
    source_limits_release(core->source_limits);
    udp_holdings_release(core->udp);
    bandwidth_release(core->bandwidth);
    share_release(core->share);
    stats_release(core->stats);
    free(core);
}

struct endpoint_core *endpoint_core_create(const struct endpoint_config *config,
                                           const struct endpoint_core *previous,
                                           struct server_shared *shared)
{
    size_t name_size = strlen(config->name) + 1;
    struct endpoint_core *core = malloc(sizeof *core + name_size);
    bool has_caps = config->max_sessions_per_source || config->session_rate_per_source ||
                    config->datagram_rate_per_source;

    if (!core)
        return NULL;
    *core = (struct endpoint_core){
        .references = 1,
        .echo = config->echo,
        .keep_tos = config->keep_tos,
        .log_sessions = config->log_sessions,
        .datagram_rate_per_source = config->datagram_rate_per_source,
        .tcp_idle_ms = config->tcp_idle_ms,
        .udp_idle_ms = config->udp_idle_ms,
        .exchange_idle_ms = config->exchange_idle_ms,
        .half_close_ms = config->half_close_ms,
        .stats = previous ? stats_hold(previous->stats) : stats_create(shared->lane_count),
        .share = previous ? share_hold(previous->share) : share_create(&shared->quotas),
        .udp = hold_udp(config, previous, shared),
        .bandwidth = previous ? bandwidth_hold(previous->bandwidth) : bandwidth_create(),
    };
    memcpy(core->name, config->name, name_size);
    if (has_caps)
        core->source_limits = previous && previous->source_limits
                                  ? source_limits_hold(previous->source_limits)
                                  : source_limits_create();
    if (core->stats && core->share && core->udp && core->bandwidth &&
        (core->source_limits || !has_caps))
        return core;
    destroy(core);
    return NULL;
}

struct endpoint_core *endpoint_core_hold(struct endpoint_core *core)
{
    core->references++;
    return core;
}

void endpoint_core_release(struct endpoint_core *core)
{
    if (core && --core->references == 0)
        destroy(core);
}
