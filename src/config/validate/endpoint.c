#include "config/validate/endpoint.h"

#include "config/reader/value.h"
#include "config/validate/check.h"
#include "config/validate/client_ca.h"
#include "config/validate/offload.h"

#include <string.h>

static void check_action(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *forward = config_setting_get_member(group, "forward");
    struct place place = reader_place(reader, group);

    if (!forward)
        forward = config_setting_get_member(group, "routes");
    if (forward && endpoint->echo)
        reader_report(reader, forward, "cannot go with echo = true; keep one of the two");
    /* A key that seems to be missing may be one that was just reported as misspelt. */
    if (!keys_right)
        return;
    if (endpoint->listen_count == 0)
        errors_add(&reader->errors, place,
                   "the endpoint listens nowhere; add listen = \"ADDRESS:PORT\";");
    if (!forward && !endpoint->echo)
        errors_add(&reader->errors, place,
                   "neither echo nor forward; add echo = true; or forward = \"ADDRESS:PORT\";");
}

static void check_listeners(struct reader *reader)
{
    const struct draft *draft = reader->draft;
    const struct endpoint_config *endpoint = draft->endpoint;

    for (size_t i = 0; i < endpoint->listen_count; i++) {
        const struct address *address = &endpoint->listen[i];
        struct place place = {reader->file, draft->listen_lines[i], reader->endpoint};

        if (address->kind == ADDRESS_UNIX && endpoint->udp)
            errors_add(&reader->errors, place,
                       "listen: \"%s\" is a stream socket and cannot carry udp; use an IP "
                       "address, or only tcp",
                       address->text);
        if (address->port == 0 && endpoint->reuseport)
            errors_add(&reader->errors, place,
                       "listen: \"%s\" cannot be shared by reuseport; remove reuseport, or give "
                       "the socket an endpoint of its own",
                       address->text);
    }
}

/* The first address to listen on whose range is not as long as the very first one's, or NULL. */
static const struct address *find_odd_listener(const struct endpoint_config *endpoint)
{
    for (size_t i = 1; i < endpoint->listen_count; i++) {
        if (endpoint->listen[i].port_count != endpoint->listen[0].port_count)
            return &endpoint->listen[i];
    }
    return NULL;
}

static void check_upstream(struct reader *reader, const struct route_config *route,
                           const struct upstream_config *upstream,
                           const struct address *odd_listener, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const struct address *address = &upstream->address;
    struct place place = {upstream->file ? upstream->file : reader->file, upstream->line,
                          reader->endpoint};

    if (address->kind == ADDRESS_UNIX && route->udp)
        errors_add(&reader->errors, place,
                   "forward: \"%s\" is a stream socket and cannot carry udp; use an IP address, "
                   "or only tcp",
                   address->text);
    if (address->kind == ADDRESS_UNIX && keys_right && route->settings->upstream_tls.own.context &&
        !route->settings->upstream_tls.server_name)
        errors_add(&reader->errors, place,
                   "forward: \"%s\" has no name to verify; add server_name to upstream_tls",
                   address->text);
    if (address->port_count == 1 || endpoint->listen_count == 0)
        return;

    const struct address *listen =
        address->port_count == endpoint->listen[0].port_count ? odd_listener : &endpoint->listen[0];
    if (listen)
        errors_add(&reader->errors, place,
                   "forward: the range \"%.200s\" has %u ports but \"%.200s\" has %u; "
                   "forward to one port, or to a range of the same length",
                   address->text, address->port_count, listen->text, listen->port_count);
}

/* The groups that the settings of a route come from. For `forward`, both are the endpoint. */
struct route_groups {
    const config_setting_t *own;
    const config_setting_t *endpoint;
};

static const config_setting_t *find_key(const struct route_groups *groups, const char *name)
{
    const config_setting_t *setting = config_setting_get_member(groups->own, name);

    return setting ? setting : config_setting_get_member(groups->endpoint, name);
}

/* The key, unless it is left out or false. */
static const config_setting_t *key_in_use(const config_setting_t *group, const char *name)
{
    const config_setting_t *setting = config_setting_get_member(group, name);

    return setting && config_setting_type(setting) == CONFIG_TYPE_BOOL &&
                   !config_setting_get_bool(setting)
               ? NULL
               : setting;
}

static bool has_only_unix_upstreams(const struct route_config *routes, size_t count)
{
    for (size_t r = 0; r < count; r++)
        for (size_t i = 0; i < routes[r].upstream_count; i++)
            if (routes[r].upstreams[i].address.kind != ADDRESS_UNIX)
                return false;
    return true;
}

static void check_tlvs(struct reader *reader, const config_setting_t *setting,
                       const struct route_config *routes, size_t count)
{
    bool has_v2 = false;

    for (size_t r = 0; r < count; r++) {
        if (routes[r].settings->send_proxy == 2 && routes[r].tcp)
            return;
        has_v2 |= routes[r].settings->send_proxy == 2;
    }
    reader_report(reader, setting, "%s",
                  has_v2 ? "has no use without tcp, since datagrams carry no TLVs; remove the key"
                         : "has no use without a header of version 2; add send_proxy = \"v2\";");
}

static bool listens_only_on(const struct endpoint_config *endpoint, unsigned kinds)
{
    for (size_t i = 0; i < endpoint->listen_count; i++)
        if (!(kinds & 1U << endpoint->listen[i].kind))
            return false;
    return endpoint->listen_count > 0;
}

static bool can_have_ip_clients(const struct endpoint_config *endpoint)
{
    return endpoint->accept_proxy || !listens_only_on(endpoint, 1U << ADDRESS_UNIX);
}

/* For the keys that `group` itself has, which hold for these routes. */
static void check_keys_have_use(struct reader *reader, const config_setting_t *group,
                                const struct route_config *routes, size_t count, bool udp)
{
    static const char *const for_ip[] = {"source", "source_interface", "transparent"};
    static const char *const for_udp[] = {"datagram_rate_per_source", "replies", "keep_tos",
                                          "offload"};

    for (size_t i = 0; i < ARRAY_LENGTH(for_ip) && count > 0; i++)
        if (key_in_use(group, for_ip[i]) && has_only_unix_upstreams(routes, count))
            reader_report(reader, key_in_use(group, for_ip[i]),
                          "has no use with a unix upstream; remove the key");
    if (count > 0 && key_in_use(group, "transparent") &&
        !can_have_ip_clients(reader->draft->endpoint))
        reader_report(
            reader, key_in_use(group, "transparent"),
            "the client of a unix socket has no address; remove the key, or add accept_proxy");
    if (count > 0 && key_in_use(group, "send_proxy_tlvs"))
        check_tlvs(reader, key_in_use(group, "send_proxy_tlvs"), routes, count);
    for (size_t i = 0; i < ARRAY_LENGTH(for_udp) && !udp; i++)
        if (key_in_use(group, for_udp[i]))
            reader_report(reader, key_in_use(group, for_udp[i]),
                          "has no use without udp; remove the key, or add \"udp\" to protocol");
}

static void check_source(struct reader *reader, const struct route_groups *groups,
                         const struct route_config *route)
{
    int family = ip_list_family(&route->settings->sources);

    for (size_t i = 0; i < route->upstream_count && family != AF_UNSPEC; i++) {
        const struct address *address = &route->upstreams[i].address;

        if (address->kind == ADDRESS_IP && address->ip.sa.sa_family != family)
            return reader_report(reader, find_key(groups, "source"),
                                 "an IPv%d address cannot reach \"%.200s\"; give an IPv%d one, or "
                                 "remove the key to reach both families",
                                 family == AF_INET ? 4 : 6, address->text,
                                 family == AF_INET ? 6 : 4);
    }
}

static void check_routes(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *list = config_setting_get_member(group, "routes");
    const struct address *odd_listener = find_odd_listener(endpoint);
    bool is_inherited_wrong = false; /* which one route is enough to show */

    for (unsigned r = 0; r < endpoint->route_count; r++) {
        const struct route_config *route = &endpoint->routes[r];
        bool is_forward = r + endpoint->has_forward == endpoint->route_count;
        struct route_groups groups = {is_forward ? group : value_element(list, r), group};
        bool inherits = route->settings == &endpoint->settings;

        for (size_t i = 0; i < route->upstream_count; i++)
            check_upstream(reader, route, &route->upstreams[i], odd_listener, keys_right);
        if (!keys_right || endpoint->echo || (inherits && is_inherited_wrong))
            continue;

        unsigned count_before = reader->errors.count;
        check_source(reader, &groups, route);
        if (route->settings->check.interval_ms > 0)
            validate_check(reader, find_key(&groups, "check"), route);
        is_inherited_wrong |= inherits && reader->errors.count > count_before;
        if (!is_forward)
            check_keys_have_use(reader, groups.own, route, 1, route->udp);
    }
}

static void check_echo(struct reader *reader, const config_setting_t *group)
{
    static const char *const for_upstreams[] = {
        "source",     "balance",         "check",         "send_proxy",      "upstream_tls",
        "replies",    "on_down",         "when_all_down", "queue_timeout",   "queue_size",
        "slow_start", "send_proxy_tlvs", "transparent",   "source_interface"};

    for (size_t i = 0; i < ARRAY_LENGTH(for_upstreams); i++)
        if (key_in_use(group, for_upstreams[i]))
            reader_report(reader, key_in_use(group, for_upstreams[i]),
                          "has no use with echo; remove the key");
}

/* A route may turn such a key off for itself, but `forward` and echo cannot. */
static void check_udp_is_served(struct reader *reader, const config_setting_t *group,
                                bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const char *key = route_settings_tcp_only_key(&endpoint->settings);
    bool is_served = false;

    for (size_t r = 0; r < endpoint->route_count && !endpoint->has_forward; r++)
        is_served |= endpoint->routes[r].udp || !keys_right;
    if (!key || is_served)
        return;
    if (strcmp(key, "send_proxy") != 0)
        reader_report(reader, key_in_use(group, key),
                      "works over tcp only; remove the key, move it into a route, or give udp an "
                      "endpoint of its own");
    else if (!endpoint->echo)
        reader_report(reader, key_in_use(group, key), "version 1 cannot carry udp; write \"v2\"");
}

void validate_endpoint(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *detect = config_setting_get_member(group, "detect_timeout");

    check_action(reader, group, keys_right);
    check_listeners(reader);

    check_routes(reader, group, keys_right);
    if (endpoint->udp)
        check_udp_is_served(reader, group, keys_right);
    if (endpoint->echo)
        check_echo(reader, group);
    if (!keys_right)
        return;
    validate_offload(reader, group);
    validate_client_ca(reader, group);
    check_keys_have_use(reader, group, endpoint->routes, endpoint->echo ? 0 : endpoint->route_count,
                        endpoint->udp);
    if (endpoint->freebind && listens_only_on(endpoint, 1U << ADDRESS_UNIX | 1U << ADDRESS_SYSTEMD))
        reader_report(reader, key_in_use(group, "freebind"),
                      "has no use without an IP address in listen; remove the key, and give a "
                      "socket unit FreeBind=yes");
    if (detect && !endpoint->route_index && (!endpoint->sends_tlvs || endpoint->terminates_tls))
        reader_report(reader, detect, "has no use without routes; remove the key");
    else if (detect && endpoint->handshake_ms > 0 && endpoint->detect_ms >= endpoint->handshake_ms)
        reader_report(
            reader, detect,
            "handshake_timeout would end a silent client first; make that the longer one");
    if (!endpoint->tcp && !endpoint->route_index && endpoint->settings.replies.is_set &&
        endpoint->bandwidth[BANDWIDTH_SESSION] > 0)
        reader_report(reader, config_setting_get_member(group, "bandwidth_per_session"),
                      "has no use with replies, where each datagram is a session of its own; use "
                      "bandwidth_per_source");
}
