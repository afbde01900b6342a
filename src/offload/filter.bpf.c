/* The program at tc ingress. It forwards the datagrams that have a rule, and leaves all others. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "offload/maps.h"

enum {
    LEAVE = TC_ACT_UNSPEC, /* to the next filter, and then to the socket */
    HOP_LIMIT = 64,
    IPV4_DONT_FRAGMENT = 0x4000,
    IPV4_MORE_FRAGMENTS = 0x2000,
    IPV4_OFFSET = 0x1fff,
    IPV6_OFFSET = 0xfff8,
    IPV6_TOS_SHIFT = 20,
    QUIC_INITIAL_BYTES_MIN = 1200,
    QUIC_LONG_HEADER = 0x80,
};

struct ipv6_fragment {
    __u8 next_header;
    __u8 reserved;
    __be16 offset;
    __be32 id;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 2 * OFFLOAD_SESSIONS_MAX);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct offload_key);
    __type(value, struct offload_rule);
} rules SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 2 * OFFLOAD_SESSIONS_MAX);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct offload_direction);
} directions SEC(".maps");

/* The kernel empties such a map when its last descriptor closes, however the daemon ends. */
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} while_alive SEC(".maps");

union ipv4_header {
    struct iphdr fields;
    __u32 words[5];
};

union ipv6_header {
    struct ipv6hdr fields;
    __be32 first_word;
};

struct packet {
    struct offload_key key;
    __u32 header_size; /* of all that comes between Ethernet and UDP */
    __u32 udp_size;    /* as the IP header has it */
    union ipv4_header ipv4;
    union ipv6_header ipv6;
    struct ipv6_fragment fragment;
    struct udphdr udp;
    struct bpf_redir_neigh neighbour;
    __u8 first_byte;
};

/* Without CAP_PERFMON, the verifier of Linux 6.1 refuses to let small fields share the stack. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct packet);
} scratch SEC(".maps");

static __always_inline bool may_begin_quic(struct __sk_buff *skb, struct packet *packet,
                                           __u32 payload)
{
    __u32 offset = ETH_HLEN + packet->header_size + sizeof packet->udp;

    return payload >= QUIC_INITIAL_BYTES_MIN &&
           bpf_skb_load_bytes(skb, offset, &packet->first_byte, 1) == 0 &&
           packet->first_byte & QUIC_LONG_HEADER;
}

/*
 * Returns the rule if the packet is to be forwarded, which is then counted. A plain packet is
 * whole, and has no options.
 */
static __always_inline const struct offload_rule *claim(struct __sk_buff *skb,
                                                        struct packet *packet, bool is_plain)
{
    struct udphdr *udp = &packet->udp;

    if (bpf_skb_load_bytes(skb, ETH_HLEN + packet->header_size, udp, sizeof *udp) < 0)
        return NULL;
    packet->key.tuple.ports[0] = udp->source;
    packet->key.tuple.ports[1] = udp->dest;
    packet->key.interface = skb->ifindex;

    const struct offload_rule *rule = bpf_map_lookup_elem(&rules, &packet->key);
    if (!rule)
        return NULL;

    struct offload_direction *direction = bpf_map_lookup_elem(&directions, &rule->state);
    if (!direction)
        return NULL;

    __u32 size = skb->len - ETH_HLEN;
    __u32 payload = packet->udp_size - sizeof *udp;
    __u32 segment = skb->gso_size;
    __u32 count = segment ? (payload + segment - 1) / segment : 1;
    bool is_sound = packet->udp_size >= sizeof *udp && packet->udp_size == bpf_ntohs(udp->len) &&
                    packet->header_size + packet->udp_size <= size &&
                    (udp->check || !packet->key.is_ipv6);

    if (segment)
        size = packet->header_size + sizeof *udp + segment;
    if (!is_plain || !is_sound || size > rule->hop.mtu ||
        direction->passed != direction->released ||
        (rule->leaves_quic && may_begin_quic(skb, packet, payload))) {
        __sync_fetch_and_add(&direction->passed, count);
        return NULL;
    }
    __sync_fetch_and_add(&direction->datagrams, count);
    __sync_fetch_and_add(&direction->bytes, payload);
    return rule;
}

/* The UDP checksum is only adjusted, so a datagram that came damaged is still seen to be. */
static __always_inline int send(struct __sk_buff *skb, struct packet *packet,
                                const struct offload_rule *rule, const void *header,
                                __u32 header_size)
{
    __u32 udp = ETH_HLEN + header_size;
    __u32 check = udp + offsetof(struct udphdr, check);

    if (bpf_skb_store_bytes(skb, ETH_HLEN, header, header_size, BPF_F_RECOMPUTE_CSUM) < 0 ||
        bpf_skb_store_bytes(skb, udp, rule->tuple.ports, sizeof rule->tuple.ports, 0) < 0 ||
        bpf_l4_csum_replace(skb, check, 0, rule->address_change,
                            BPF_F_MARK_MANGLED_0 | BPF_F_PSEUDO_HDR) < 0 ||
        bpf_l4_csum_replace(skb, check, 0, rule->port_change, BPF_F_MARK_MANGLED_0) < 0)
        return TC_ACT_SHOT;

    if (rule->hop.family) {
        struct bpf_redir_neigh *neighbour = &packet->neighbour;

        neighbour->nh_family = rule->hop.family;
        __builtin_memcpy(neighbour->ipv6_nh, rule->hop.neighbour, sizeof neighbour->ipv6_nh);
        return (int)bpf_redirect_neigh(rule->hop.interface, neighbour, sizeof *neighbour, 0);
    }
    /* Without a local route attached, the kernel would take our own source address for a spoof. */
    if (skb->ifindex == LOOPBACK_INTERFACE)
        return TC_ACT_OK;
    return (int)bpf_redirect_neigh(LOOPBACK_INTERFACE, NULL, 0, 0);
}

static __always_inline __u16 checksum(const union ipv4_header *header)
{
    const __u32 *words = header->words;
    __u64 sum = (__u64)words[0] + words[1] + words[2] + words[3] + words[4];

    sum = (sum & 0xffff) + (sum >> 16);
    sum = (sum & 0xffff) + (sum >> 16);
    return (__u16) ~(sum + (sum >> 16));
}

static __always_inline int forward_ipv4(struct __sk_buff *skb, struct packet *packet)
{
    struct iphdr *ip = &packet->ipv4.fields;

    if (bpf_skb_load_bytes(skb, ETH_HLEN, ip, sizeof *ip) < 0 || ip->protocol != IPPROTO_UDP ||
        ip->version != 4 || ip->frag_off & bpf_htons(IPV4_OFFSET))
        return LEAVE;

    packet->key =
        (struct offload_key){.tuple = {.source = {ip->saddr}, .destination = {ip->daddr}}};
    packet->header_size = ip->ihl * 4U;
    packet->udp_size = bpf_ntohs(ip->tot_len) - packet->header_size;
    bool is_plain = packet->header_size == sizeof *ip &&
                    !(ip->frag_off & bpf_htons(IPV4_MORE_FRAGMENTS)) &&
                    checksum(&packet->ipv4) == 0;
    const struct offload_rule *rule = claim(skb, packet, is_plain);
    if (!rule)
        return LEAVE;

    /* The header becomes the one that a socket would have written. */
    ip->tos &= rule->tos_mask;
    ip->frag_off = bpf_htons(IPV4_DONT_FRAGMENT);
    ip->ttl = HOP_LIMIT;
    ip->saddr = rule->tuple.source[0];
    ip->daddr = rule->tuple.destination[0];
    ip->check = 0;
    ip->check = checksum(&packet->ipv4);
    return send(skb, packet, rule, ip, sizeof *ip);
}

static __always_inline int forward_ipv6(struct __sk_buff *skb, struct packet *packet)
{
    struct ipv6hdr *ip = &packet->ipv6.fields;
    struct ipv6_fragment *fragment = &packet->fragment;

    if (bpf_skb_load_bytes(skb, ETH_HLEN, ip, sizeof *ip) < 0 || ip->version != 6)
        return LEAVE;
    bool is_plain = ip->nexthdr == IPPROTO_UDP;
    if (!is_plain &&
        (ip->nexthdr != IPPROTO_FRAGMENT ||
         bpf_skb_load_bytes(skb, ETH_HLEN + sizeof *ip, fragment, sizeof *fragment) < 0 ||
         fragment->next_header != IPPROTO_UDP || fragment->offset & bpf_htons(IPV6_OFFSET)))
        return LEAVE;

    packet->key.is_ipv6 = true;
    packet->header_size = sizeof *ip + (is_plain ? 0 : sizeof *fragment);
    packet->udp_size = bpf_ntohs(ip->payload_len);
    __builtin_memcpy(packet->key.tuple.source, &ip->saddr, sizeof ip->saddr);
    __builtin_memcpy(packet->key.tuple.destination, &ip->daddr, sizeof ip->daddr);
    const struct offload_rule *rule = claim(skb, packet, is_plain);
    if (!rule)
        return LEAVE;

    packet->ipv6.first_word &= ~bpf_htonl((0xff & ~rule->tos_mask) << IPV6_TOS_SHIFT);
    ip->hop_limit = HOP_LIMIT;
    __builtin_memcpy(&ip->saddr, rule->tuple.source, sizeof ip->saddr);
    __builtin_memcpy(&ip->daddr, rule->tuple.destination, sizeof ip->daddr);
    return send(skb, packet, rule, ip, sizeof *ip);
}

/* A frame with a VLAN tag comes by again, on the interface of its VLAN. */
SEC("tc")
int arknetd_forward(struct __sk_buff *skb)
{
    struct packet *packet = bpf_map_lookup_elem(&scratch, &(__u32){0});

    if (!packet || skb->pkt_type != PACKET_HOST || skb->vlan_present)
        return LEAVE;
    if (skb->protocol == bpf_htons(ETH_P_IP))
        return forward_ipv4(skb, packet);
    return skb->protocol == bpf_htons(ETH_P_IPV6) ? forward_ipv6(skb, packet) : LEAVE;
}

/* The filter that is attached. Once the daemon is gone, the call fails and it does nothing. */
SEC("tc")
int arknetd_offload(struct __sk_buff *skb)
{
    bpf_tail_call(skb, &while_alive, 0);
    return LEAVE;
}
