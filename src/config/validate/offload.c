#include "config/validate/offload.h"

#include "base/macros.h"

void validate_offload(struct reader *reader, const config_setting_t *group)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const struct {
        bool is_set;
        const char *key;
        const char *why;
    } conflicts[] = {
        {endpoint->echo, "echo", "the kernel only forwards"},
        {endpoint->has_replies, "replies", "the kernel carries only flows"},
        {endpoint->send_proxy, "send_proxy", "the kernel adds no header"},
        {endpoint->accept_proxy, "accept_proxy", "the kernel reads no header"},
        {endpoint->datagram_rate_per_source, "datagram_rate_per_source",
         "the kernel limits no rate"},
        {endpoint->bandwidth[BANDWIDTH_ENDPOINT], "bandwidth", "the kernel limits no rate"},
        {endpoint->bandwidth[BANDWIDTH_SOURCE], "bandwidth_per_source",
         "the kernel limits no rate"},
        {endpoint->bandwidth[BANDWIDTH_SESSION], "bandwidth_per_session",
         "the kernel limits no rate"},
    };

    for (size_t i = 0; endpoint->offload && endpoint->udp && i < ARRAY_LENGTH(conflicts); i++)
        if (conflicts[i].is_set)
            reader_report(reader, config_setting_get_member(group, "offload"),
                          "cannot go with %s, since %s; keep one of the two", conflicts[i].key,
                          conflicts[i].why);
}
