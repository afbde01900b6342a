#include "offload/route.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "offload/netlink.h"

enum {
    NEIGHBOUR_USABLE =
        NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE,
};

static size_t address_size(unsigned family)
{
    return family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

void route_copy_address(__u32 words[4], const union ip *ip)
{
    memset(words, 0, sizeof(struct in6_addr));
    if (ip->sa.sa_family == AF_INET)
        words[0] = ip->v4.sin_addr.s_addr;
    else
        memcpy(words, &ip->v6.sin6_addr, sizeof ip->v6.sin6_addr);
}

/* The hop comes with the peer as its neighbour. A route that is of no use gives no interface. */
static void read_route(const struct nlmsghdr *message, void *context)
{
    struct offload_hop *hop = context;
    const struct rtmsg *route = NLMSG_DATA(message);
    const struct rtattr *gateway = netlink_find(message, sizeof *route, RTA_GATEWAY);
    const struct rtattr *via = netlink_find(message, sizeof *route, RTA_VIA);

    if (route->rtm_type == RTN_LOCAL) {
        *hop = (struct offload_hop){.interface = LOOPBACK_INTERFACE};
        return;
    }
    if (route->rtm_type != RTN_UNICAST || netlink_find(message, sizeof *route, RTA_ENCAP))
        return;
    hop->interface = netlink_number(netlink_find(message, sizeof *route, RTA_OIF));
    hop->mtu = netlink_number(
        netlink_find_nested(netlink_find(message, sizeof *route, RTA_METRICS), RTAX_MTU));
    if (gateway)
        memcpy(hop->neighbour, RTA_DATA(gateway), address_size(hop->family));
    if (via) {
        const struct rtvia *other = RTA_DATA(via);

        hop->family = other->rtvia_family;
        memcpy(hop->neighbour, other->rtvia_addr, address_size(hop->family));
    }
}

static uint32_t socket_option(int fd, int name)
{
    uint32_t value = 0;

    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

static void add_end(struct netlink_request *request, uint16_t address_type, uint16_t port_type,
                    const union ip *ip)
{
    __u32 address[4];

    route_copy_address(address, ip);
    netlink_add(request, address_type, address, address_size(ip->sa.sa_family));
    netlink_add(request, port_type, &(uint16_t){htons(ip_port(ip))}, sizeof(uint16_t));
}

/* The question names all that policy routing and multipath routes can go by. */
static bool find_route(int netlink, const struct offload_side *side, struct offload_hop *hop)
{
    uint8_t family = (uint8_t)side->peer.sa.sa_family;
    uint8_t bits = (uint8_t)(8 * address_size(family));
    struct rtmsg route = {.rtm_family = family, .rtm_dst_len = bits, .rtm_src_len = bits};
    uint32_t scope = family == AF_INET6 ? side->peer.v6.sin6_scope_id : 0;
    uint32_t interface = scope ? scope : socket_option(side->fd, SO_BINDTOIFINDEX);
    uint32_t mark = socket_option(side->fd, SO_MARK);
    struct netlink_request request;

    netlink_begin(&request, RTM_GETROUTE, &route, sizeof route);
    add_end(&request, RTA_SRC, RTA_SPORT, &side->local);
    add_end(&request, RTA_DST, RTA_DPORT, &side->peer);
    netlink_add(&request, RTA_IP_PROTO, &(uint8_t){IPPROTO_UDP}, 1);
    netlink_add(&request, RTA_OIF, &interface, sizeof interface);
    netlink_add(&request, RTA_MARK, &mark, sizeof mark);
    *hop = (struct offload_hop){.family = family};
    route_copy_address(hop->neighbour, &side->peer);
    return netlink_ask(netlink, &request, read_route, hop) == 0 && hop->interface != 0;
}

/* The program takes only frames with an Ethernet header, which those of the loopback have too. */
static bool read_interface(int fd, struct offload_hop *hop)
{
    struct ifreq device = {.ifr_ifindex = (int)hop->interface};

    if (ioctl(fd, SIOCGIFNAME, &device) < 0 || ioctl(fd, SIOCGIFHWADDR, &device) < 0 ||
        device.ifr_hwaddr.sa_family != (hop->family ? ARPHRD_ETHER : ARPHRD_LOOPBACK) ||
        ioctl(fd, SIOCGIFMTU, &device) < 0)
        return false;
    hop->mtu = MIN(hop->mtu ? hop->mtu : UINT32_MAX, (uint32_t)device.ifr_mtu);
    return true;
}

static void read_neighbour(const struct nlmsghdr *message, void *is_usable)
{
    const struct ndmsg *neighbour = NLMSG_DATA(message);

    *(bool *)is_usable = neighbour->ndm_state & NEIGHBOUR_USABLE;
}

static bool has_neighbour(int netlink, const struct offload_hop *hop)
{
    struct ndmsg neighbour = {.ndm_family = (uint8_t)hop->family,
                              .ndm_ifindex = (int)hop->interface};
    struct netlink_request request;
    bool is_usable = false;

    netlink_begin(&request, RTM_GETNEIGH, &neighbour, sizeof neighbour);
    netlink_add(&request, NDA_DST, hop->neighbour, address_size(hop->family));
    netlink_ask(netlink, &request, read_neighbour, &is_usable);
    return is_usable;
}

enum offload_state route_find_hop(int netlink, const struct offload_side *side,
                                  struct offload_hop *hop)
{
    if (!find_route(netlink, side, hop))
        return OFFLOAD_NO_ROUTE;
    if (!read_interface(side->fd, hop))
        return OFFLOAD_INTERFACE;
    return !hop->family || has_neighbour(netlink, hop) ? OFFLOAD_ACTIVE : OFFLOAD_NO_NEIGHBOUR;
}
