#include "config/validate/check.h"

#include "config/reader/value.h"

static void require_datagrams(struct reader *reader, const config_setting_t *setting,
                              const struct probe_step *step)
{
    if (!step->send.bytes)
        reader_report(reader, setting,
                      "over udp it needs a datagram to send; add send or send_hex%s",
                      step->expect.bytes ? "" : ", or check over tcp with protocol = \"tcp\";");
    if (!step->expect.bytes)
        reader_report(reader, setting,
                      "over udp only a reply shows that an upstream is up; add expect or "
                      "expect_hex, or expect = \"\"; to take any reply");
}

static void validate_over_udp(struct reader *reader, const config_setting_t *group,
                              const struct route_config *route, const struct probe_config *probe)
{
    const config_setting_t *protocol = config_setting_get_member(group, "protocol");
    const config_setting_t *steps = config_setting_get_member(group, "steps");

    if (probe->kind == CONFIG_PROBE_HTTP || probe->tls) {
        reader_report(reader, protocol, "%s works over tcp only; remove protocol",
                      probe->tls ? "tls" : "http");
        return;
    }
    if (!route->udp && route->settings->send_proxy == 1 && probe->port == 0)
        reader_report(reader, protocol,
                      "version 1 of send_proxy cannot carry udp; use \"v2\", or set port");
    if (probe->kind == CONFIG_PROBE_STEPS && probe->step_count == 0)
        require_datagrams(reader, group, &(struct probe_step){0});
    for (unsigned i = 0; i < probe->step_count; i++)
        require_datagrams(reader, steps ? value_element(steps, i) : group, &probe->steps[i]);
}

static void validate_for_unix(struct reader *reader, const config_setting_t *group,
                              const struct probe_config *probe, const struct address *address)
{
    if (probe->port > 0)
        reader_report(reader, config_setting_get_member(group, "port"),
                      "\"%.200s\" has no ports; remove the key, or forward to an IP address",
                      address->text);
    if (probe->transport == CONFIG_TRANSPORT_UDP)
        reader_report(reader, config_setting_get_member(group, "protocol"),
                      "\"%.200s\" is a stream socket and cannot carry udp; write \"tcp\"",
                      address->text);
    if (probe->tls && !probe->tls_server_name && !probe->skips_verification)
        reader_report(reader, config_setting_get_member(group, "tls"),
                      "\"%.200s\" has no name to verify; add server_name, or verify = false;",
                      address->text);
}

void validate_check(struct reader *reader, const config_setting_t *group,
                    const struct route_config *route)
{
    const struct check_config *check = &route->settings->check;
    const struct probe_config *probe = check_config_probe(check);

    if (check_config_is_udp(check, route->udp))
        validate_over_udp(reader, group, route, probe);
    for (size_t i = 0; i < route->upstream_count; i++)
        if (route->upstreams[i].address.kind == ADDRESS_UNIX)
            return validate_for_unix(reader, group, probe, &route->upstreams[i].address);
}
