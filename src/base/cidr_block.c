#include "base/cidr_block.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    IPV4_BITS = 32,
    IPV6_BITS = 128,
    IPV4_AT = 12
};

unsigned cidr_family_bits(enum cidr_family family)
{
    return family == CIDR_IPV4 ? IPV4_BITS : family == CIDR_IPV6 ? IPV6_BITS : 0;
}

struct cidr_block cidr_block_of(const union ip *ip)
{
    struct cidr_block block = {.family = CIDR_UNIX};

    if (ip->sa.sa_family == AF_INET) {
        block.family = CIDR_IPV4;
        memcpy(block.address + IPV4_AT, &ip->v4.sin_addr, sizeof ip->v4.sin_addr);
    } else if (ip->sa.sa_family == AF_INET6) {
        block.family = CIDR_IPV6;
        memcpy(block.address, &ip->v6.sin6_addr, sizeof block.address);
    }
    return block;
}

struct cidr_block cidr_block_widen(struct cidr_block block, unsigned host_bits)
{
    block.host_bits = (uint8_t)host_bits;
    for (size_t i = sizeof block.address; i > 0 && host_bits > 0; i--) {
        unsigned cleared = host_bits < 8 ? host_bits : 8;

        block.address[i - 1] &= (uint8_t)(0xffU << cleared);
        host_bits -= cleared;
    }
    return block;
}

bool cidr_block_contains(const struct cidr_block *block, const union ip *ip)
{
    struct cidr_block around = cidr_block_widen(cidr_block_of(ip), block->host_bits);

    return memcmp(&around, block, sizeof around) == 0;
}

struct ip_text cidr_block_format(const struct cidr_block *block)
{
    struct ip_text out = {"unix"};
    bool is_ipv4 = block->family == CIDR_IPV4;

    if (block->family != CIDR_UNIX)
        inet_ntop(is_ipv4 ? AF_INET : AF_INET6, block->address + (is_ipv4 ? IPV4_AT : 0), out.text,
                  sizeof out.text);
    size_t length = strlen(out.text);
    if (block->host_bits > 0)
        snprintf(out.text + length, sizeof out.text - length, "/%u",
                 cidr_family_bits(block->family) - block->host_bits);
    return out;
}

/* Each parser here returns NULL, or what is wrong. */

static const char *parse_host(const char *text, size_t length, union ip *ip)
{
    char host[INET6_ADDRSTRLEN] = "";
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    size_t inner = bracketed ? length - 2 : length;
    const char *colon = memchr(text, ':', length);

    if (inner < sizeof host)
        memcpy(host, text + bracketed, inner);
    ip->sa.sa_family = colon || bracketed ? AF_INET6 : AF_INET;
    if (ip->sa.sa_family == AF_INET6 ? inet_pton(AF_INET6, host, &ip->v6.sin6_addr) == 1
                                     : inet_pton(AF_INET, host, &ip->v4.sin_addr) == 1)
        return NULL;

    if (strncasecmp(text, "unix:", strlen("unix:")) == 0)
        return "clients of unix sockets have no path; write just unix";
    if (strchr(text, '%'))
        return "a block holds on every interface; remove the % and what follows it";
    if (colon && (strstr(text, "]:") || !strchr(colon + 1, ':')))
        return "a block takes no port; write it as in 127.0.0.1, 10.0.0.0/8 or ::1";
    if (colon)
        return "not an IPv6 address; write it as in ::1 or fd00::/8";
    if (length > 0 && strspn(text, "0123456789.") == length)
        return "not an IPv4 address; write four numbers from 0 to 255 with no leading zeros, as in "
               "10.0.0.0/8";
    return "not an IP address or a block; write it as in 127.0.0.1, 10.0.0.0/8, fd00::/8 or unix, "
           "and 0.0.0.0/0 and ::/0 for every address";
}

static const char *parse_block(const char *text, struct cidr_block *block)
{
    const char *slash = strchrnul(text, '/');
    union ip ip = {0};

    if (strpbrk(text, ", \t"))
        return "a block cannot hold a comma or a space; give each on its own, as in "
               "[\"127.0.0.1\", \"10.0.0.0/8\"]";
    const char *why = parse_host(text, (size_t)(slash - text), &ip);
    if (why)
        return why;

    unsigned bits = ip.sa.sa_family == AF_INET ? IPV4_BITS : IPV6_BITS;
    unsigned long prefix = *slash ? strtoul(slash + 1, NULL, 10) : bits;
    if (*slash && (!slash[1] || slash[1 + strspn(slash + 1, "0123456789")] || prefix > bits))
        return bits == IPV4_BITS ? "not a prefix length; put 0 to 32 after the /, as in 10.0.0.0/8"
                                 : "not a prefix length; put 0 to 128 after the /, as in fd00::/8";

    unsigned host_bits = bits - (unsigned)prefix;
    ip_unmap(&ip);
    if (ip.sa.sa_family == AF_INET && host_bits > IPV4_BITS)
        return "the prefix of a mapped address is 96 to 128; write the IPv4 block, as in "
               "10.0.0.0/8";

    struct cidr_block host = cidr_block_of(&ip);
    struct cidr_block around = cidr_block_widen(host, host_bits);
    if (memcmp(host.address, around.address, sizeof host.address) != 0)
        return "bits are set after the prefix, so this may mean a host or its network; remove the "
               "prefix, or write the block's first address, as in 10.1.2.0/24";
    *block = around;
    return NULL;
}

const char *cidr_block_parse(const char *text, struct cidr_block *block)
{
    if (strcasecmp(text, "unix") != 0)
        return parse_block(text, block);
    *block = (struct cidr_block){.family = CIDR_UNIX};
    return NULL;
}
