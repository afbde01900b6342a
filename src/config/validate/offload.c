#include "config/validate/offload.h"

#define NO_LIMITS ", since the kernel limits no rate"

/* These two return the key and the reason, or NULL. */
static const char *endpoint_conflict(const struct endpoint_config *endpoint)
{
    if (endpoint->echo)
        return "echo, since the kernel only forwards";
    if (endpoint->accept_proxy)
        return "accept_proxy, since the kernel reads no header";
    if (endpoint->datagram_rate_per_source)
        return "datagram_rate_per_source" NO_LIMITS;
    if (endpoint->bandwidth[BANDWIDTH_ENDPOINT])
        return "bandwidth" NO_LIMITS;
    if (endpoint->bandwidth[BANDWIDTH_SOURCE])
        return "bandwidth_per_source" NO_LIMITS;
    return endpoint->bandwidth[BANDWIDTH_SESSION] ? "bandwidth_per_session" NO_LIMITS : NULL;
}

static const char *route_conflict(const struct route_settings *settings)
{
    if (settings->replies.is_set)
        return "replies, since the kernel carries only flows";
    if (settings->transparent)
        return "transparent, since the kernel carries only flows from this machine's addresses";
    return settings->send_proxy ? "send_proxy, since the kernel adds no header" : NULL;
}

/* One route that can be offloaded is enough. The others stay in user space. */
static const char *conflict_of_every_route(const struct endpoint_config *endpoint)
{
    const char *conflict = NULL;

    for (size_t i = 0; i < endpoint->route_count; i++)
        if (endpoint->routes[i].udp && !(conflict = route_conflict(endpoint->routes[i].settings)))
            break;
    return conflict;
}

void validate_offload(struct reader *reader, const config_setting_t *group)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;

    if (!endpoint->offload || !endpoint->udp)
        return;

    const char *conflict = endpoint_conflict(endpoint);
    if (conflict || (conflict = conflict_of_every_route(endpoint)))
        reader_report(reader, config_setting_get_member(group, "offload"),
                      "cannot go with %s; keep one of the two", conflict);
}
