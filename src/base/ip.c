#include "base/ip.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

socklen_t ip_length(const union ip *ip)
{
    return ip->sa.sa_family == AF_INET ? sizeof ip->v4 : sizeof ip->v6;
}

uint16_t ip_port(const union ip *ip)
{
    return ntohs(ip->sa.sa_family == AF_INET ? ip->v4.sin_port : ip->v6.sin6_port);
}

void ip_set_port(union ip *ip, uint16_t port)
{
    if (ip->sa.sa_family == AF_INET)
        ip->v4.sin_port = htons(port);
    else
        ip->v6.sin6_port = htons(port);
}

int ip_compare_hosts(const union ip *a, const union ip *b)
{
    if (a->sa.sa_family != b->sa.sa_family)
        return a->sa.sa_family - b->sa.sa_family;
    if (a->sa.sa_family == AF_INET)
        return memcmp(&a->v4.sin_addr, &b->v4.sin_addr, sizeof a->v4.sin_addr);

    int order = memcmp(a->v6.sin6_addr.s6_addr, b->v6.sin6_addr.s6_addr, sizeof a->v6.sin6_addr);
    return order ? order
                 : (a->v6.sin6_scope_id > b->v6.sin6_scope_id) -
                       (a->v6.sin6_scope_id < b->v6.sin6_scope_id);
}

bool ip_same_host(const union ip *a, const union ip *b)
{
    return ip_compare_hosts(a, b) == 0;
}

bool ip_equal(const union ip *a, const union ip *b)
{
    return ip_port(a) == ip_port(b) && ip_same_host(a, b);
}

bool ip_is_wildcard(const union ip *ip)
{
    if (ip->sa.sa_family == AF_INET)
        return ip->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return ip->sa.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&ip->v6.sin6_addr);
}

bool ip_is_loopback(const union ip *ip)
{
    if (ip->sa.sa_family == AF_INET)
        return ntohl(ip->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return ip->sa.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&ip->v6.sin6_addr);
}

bool ip_is_group(const union ip *ip)
{
    if (ip->sa.sa_family == AF_INET) {
        uint32_t host = ntohl(ip->v4.sin_addr.s_addr);
        return IN_MULTICAST(host) || host == INADDR_BROADCAST;
    }
    return ip->sa.sa_family == AF_INET6 && IN6_IS_ADDR_MULTICAST(&ip->v6.sin6_addr);
}

bool ip_covers(const union ip *bound, const union ip *target)
{
    return bound->sa.sa_family == target->sa.sa_family && ip_port(bound) == ip_port(target) &&
           (ip_is_wildcard(bound) || ip_same_host(bound, target));
}

void ip_unmap(union ip *ip)
{
    if (ip->sa.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&ip->v6.sin6_addr))
        return;
    union ip plain = {0};
    plain.v4.sin_family = AF_INET;
    plain.v4.sin_port = ip->v6.sin6_port;
    plain.v4.sin_addr.s_addr = ip->v6.sin6_addr.s6_addr32[3];
    *ip = plain;
}

struct ip_text ip_format(const union ip *ip)
{
    struct ip_text out = {"-"};
    char host[INET6_ADDRSTRLEN];

    if (ip->sa.sa_family == AF_INET) {
        inet_ntop(AF_INET, &ip->v4.sin_addr, host, sizeof host);
        snprintf(out.text, sizeof out.text, "%s:%u", host, ip_port(ip));
    } else if (ip->sa.sa_family == AF_INET6) {
        char zone[12] = "";
        if (ip->v6.sin6_scope_id != 0)
            snprintf(zone, sizeof zone, "%%%u", ip->v6.sin6_scope_id);
        inet_ntop(AF_INET6, &ip->v6.sin6_addr, host, sizeof host);
        snprintf(out.text, sizeof out.text, "[%s%s]:%u", host, zone, ip_port(ip));
    } else if (ip->sa.sa_family == AF_UNIX) {
        out = (struct ip_text){"unix"};
    }
    return out;
}

int ip_list_family(const struct ip_list *list)
{
    int family = list->count > 0 ? list->addresses[0].sa.sa_family : AF_UNSPEC;

    for (size_t i = 1; i < list->count; i++)
        if (list->addresses[i].sa.sa_family != family)
            return AF_UNSPEC;
    return family;
}
