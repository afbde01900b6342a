#include "base/prefix.h"

#include "base/cidr.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    IPV4_AT = 12
};

const char *prefix_parse(const char *text, struct prefix *prefix)
{
    union ip first = {.sa.sa_family = AF_UNIX};
    unsigned host_bits = 0;
    const char *why = strcasecmp(text, "unix") == 0 ? NULL : cidr_parse(text, &first, &host_bits);

    if (!why)
        *prefix = prefix_widen(prefix_of(&first), host_bits);
    return why;
}

struct prefix prefix_of(const union ip *ip)
{
    struct prefix prefix = {.family = PREFIX_UNIX};

    if (ip->sa.sa_family == AF_INET) {
        prefix.family = PREFIX_IPV4;
        memcpy(prefix.address + IPV4_AT, &ip->v4.sin_addr, sizeof ip->v4.sin_addr);
    } else if (ip->sa.sa_family == AF_INET6) {
        prefix.family = PREFIX_IPV6;
        memcpy(prefix.address, &ip->v6.sin6_addr, sizeof prefix.address);
    }
    return prefix;
}

struct prefix prefix_widen(struct prefix prefix, unsigned host_bits)
{
    prefix.host_bits = (uint8_t)host_bits;
    for (size_t i = sizeof prefix.address; i > 0 && host_bits > 0; i--) {
        unsigned cleared = host_bits < 8 ? host_bits : 8;

        prefix.address[i - 1] &= (uint8_t)(0xffU << cleared);
        host_bits -= cleared;
    }
    return prefix;
}

bool prefix_contains(const struct prefix *prefix, const union ip *ip)
{
    struct prefix around = prefix_widen(prefix_of(ip), prefix->host_bits);

    return memcmp(&around, prefix, sizeof around) == 0;
}

struct ip_text prefix_format(const struct prefix *prefix)
{
    struct ip_text out = {"unix"};
    bool is_ipv4 = prefix->family == PREFIX_IPV4;

    if (prefix->family != PREFIX_UNIX)
        inet_ntop(is_ipv4 ? AF_INET : AF_INET6, prefix->address + (is_ipv4 ? IPV4_AT : 0), out.text,
                  sizeof out.text);
    size_t length = strlen(out.text);
    if (prefix->host_bits > 0)
        snprintf(out.text + length, sizeof out.text - length, "/%d",
                 (is_ipv4 ? 32 : 128) - prefix->host_bits);
    return out;
}
