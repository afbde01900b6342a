#include "config/validate/endpoint.h"

#include "config/validate/check.h"
#include "config/validate/offload.h"
#include "config/value.h"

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

static void check_upstream(struct reader *reader, const struct upstream_config *upstream,
                           const struct address *odd_listener, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const struct address *address = &upstream->address;
    struct place place = {reader->file, upstream->line, reader->endpoint};

    if (address->kind == ADDRESS_UNIX && endpoint->udp)
        errors_add(&reader->errors, place,
                   "forward: \"%s\" is a stream socket and cannot carry udp; use an IP address, "
                   "or only tcp",
                   address->text);
    if (address->kind == ADDRESS_UNIX && keys_right && endpoint->upstream_tls.context &&
        !endpoint->upstream_server_name)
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

static void check_routes(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *source = config_setting_get_member(group, "source");
    int family = ip_list_family(&endpoint->sources);
    const struct address *other_family = NULL;
    const struct address *odd_listener = find_odd_listener(endpoint);
    bool only_unix = keys_right && endpoint->route_count > 0;

    for (size_t r = 0; r < endpoint->route_count; r++) {
        for (size_t i = 0; i < endpoint->routes[r].upstream_count; i++) {
            const struct upstream_config *upstream = &endpoint->routes[r].upstreams[i];
            const struct address *address = &upstream->address;

            check_upstream(reader, upstream, odd_listener, keys_right);
            only_unix &= address->kind == ADDRESS_UNIX;
            if (!other_family && address->kind == ADDRESS_IP && address->ip.sa.sa_family != family)
                other_family = address;
        }
    }
    if (endpoint->sources.count == 0 || endpoint->echo)
        return;
    if (only_unix)
        reader_report(reader, source, "has no use with a unix upstream; remove the key");
    else if (other_family && family != AF_UNSPEC && keys_right)
        reader_report(reader, source,
                      "an IPv%d address cannot reach \"%.200s\"; give an IPv%d one, or remove the "
                      "key to reach both families",
                      family == AF_INET ? 4 : 6, other_family->text, family == AF_INET ? 6 : 4);
}

static void check_echo(struct reader *reader, const config_setting_t *group)
{
    static const char *const for_upstreams[] = {
        "source",  "balance",       "check",         "send_proxy", "upstream_tls", "replies",
        "on_down", "when_all_down", "queue_timeout", "queue_size", "slow_start"};

    for (size_t i = 0; i < ARRAY_LENGTH(for_upstreams); i++) {
        const config_setting_t *setting = config_setting_get_member(group, for_upstreams[i]);

        if (setting)
            reader_report(reader, setting, "has no use with echo; remove the key");
    }
}

static void check_upstream_side(struct reader *reader, const config_setting_t *group,
                                bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;

    if (endpoint->udp && endpoint->send_proxy == 1)
        reader_report(reader, config_setting_get_member(group, "send_proxy"),
                      "version 1 cannot carry udp; write \"v2\"");
    if (keys_right && endpoint->check.interval_ms > 0)
        validate_check(reader, config_setting_get_member(group, "check"));
}

static void refuse_over_udp(struct reader *reader, const config_setting_t *group, const char *name,
                            bool in_use)
{
    if (in_use && reader->draft->endpoint->udp)
        reader_report(reader, config_setting_get_member(group, name),
                      "works over tcp only; remove the key, or give udp an endpoint of its own");
}

static void check_without_udp(struct reader *reader, const config_setting_t *group)
{
    static const char *const for_udp[] = {"datagram_rate_per_source", "replies", "keep_tos",
                                          "offload"};

    for (size_t i = 0; i < ARRAY_LENGTH(for_udp); i++) {
        const config_setting_t *setting = config_setting_get_member(group, for_udp[i]);
        if (setting)
            reader_report(reader, setting,
                          "has no use without udp; remove the key, or add \"udp\" to protocol");
    }
}

void validate_endpoint(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;

    check_action(reader, group, keys_right);
    check_listeners(reader);
    validate_offload(reader, group);
    check_routes(reader, group, keys_right);
    refuse_over_udp(reader, group, "tls", endpoint->certificates);
    refuse_over_udp(reader, group, "upstream_tls", endpoint->upstream_tls.context);
    refuse_over_udp(reader, group, "routes", endpoint->route_names);
    if (endpoint->echo)
        check_echo(reader, group);
    else
        check_upstream_side(reader, group, keys_right);
    if (keys_right && !endpoint->udp)
        check_without_udp(reader, group);
    if (keys_right && !endpoint->tcp && endpoint->has_replies &&
        endpoint->bandwidth[BANDWIDTH_SESSION] > 0)
        reader_report(reader, config_setting_get_member(group, "bandwidth_per_session"),
                      "has no use with replies, where each datagram is a session of its own; use "
                      "bandwidth_per_source");
}
