#include "net/udp/rx.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* Any datagram or coalesced run fits. The odd size spreads the buffers over the cache. */
    BUFFER_BYTES = 65536 + 5 * 64,
    RECEIVE_MAX = DATAGRAM_BATCH / 2,
    RECEIVE_LEAST = DATAGRAM_BATCH / 8,
    /* A batch that finds one datagram has paid for a second, failed receive. */
    SINGLES_AFTER_ONE = 7,
};

struct udp_rx {
    unsigned used;
    bool one_by_one; /* there is no recvmmsg */
    struct mmsghdr headers[DATAGRAM_BATCH];
    struct iovec vectors[DATAGRAM_BATCH];
    struct datagram_control controls[DATAGRAM_BATCH];
    struct udp_message messages[DATAGRAM_BATCH];
    char buffers[DATAGRAM_BATCH][BUFFER_BYTES];
};

struct udp_rx *udp_rx_create(void)
{
    struct udp_rx *udp_rx = malloc(sizeof *udp_rx);

    if (!udp_rx)
        return NULL;
    udp_rx->one_by_one = false;
    udp_rx->used = DATAGRAM_BATCH;
    udp_rx_clear(udp_rx);
    return udp_rx;
}

void udp_rx_destroy(struct udp_rx *udp_rx)
{
    free(udp_rx);
}

bool udp_rx_is_full(const struct udp_rx *udp_rx)
{
    return DATAGRAM_BATCH - udp_rx->used < RECEIVE_LEAST;
}

void udp_rx_clear(struct udp_rx *udp_rx)
{
    for (unsigned i = 0; i < udp_rx->used; i++) {
        udp_rx->messages[i] = (struct udp_message){.run.bytes = udp_rx->buffers[i]};
        udp_rx->vectors[i] = (struct iovec){udp_rx->buffers[i], BUFFER_BYTES};
        udp_rx->headers[i].msg_hdr = (struct msghdr){
            .msg_name = &udp_rx->messages[i].peer,
            .msg_namelen = sizeof(union ip),
            .msg_iov = &udp_rx->vectors[i],
            .msg_iovlen = 1,
            .msg_control = &udp_rx->controls[i],
            .msg_controllen = sizeof udp_rx->controls[i],
        };
    }
    udp_rx->used = 0;
}

static void read_destination_v4(struct udp_message *message, const void *data)
{
    struct in_pktinfo info;

    memcpy(&info, data, sizeof info);
    /* For a datagram that was queued before the socket was ours. */
    if (info.ipi_spec_dst.s_addr == INADDR_ANY)
        info.ipi_spec_dst = info.ipi_addr;
    message->local = (union ip){0}; /* a dual-stack socket has just reported the mapped form */
    message->local.v4.sin_family = AF_INET;
    message->local.v4.sin_addr = info.ipi_spec_dst;
    message->to_group = info.ipi_addr.s_addr != info.ipi_spec_dst.s_addr;
}

static void read_destination_v6(struct udp_message *message, const void *data)
{
    struct in6_pktinfo info;

    memcpy(&info, data, sizeof info);
    message->local.v6.sin6_family = AF_INET6;
    message->to_group = IN6_IS_ADDR_MULTICAST(&info.ipi6_addr);
    if (!message->to_group)
        message->local.v6.sin6_addr = info.ipi6_addr;
    if (IN6_IS_ADDR_LINKLOCAL(&info.ipi6_addr))
        message->local.v6.sin6_scope_id = info.ipi6_ifindex;
}

static bool is_item(const struct cmsghdr *item, int level, int type)
{
    return item->cmsg_level == level && item->cmsg_type == type;
}

static int read_int(const struct cmsghdr *item)
{
    int value;

    memcpy(&value, CMSG_DATA(item), sizeof value);
    return value;
}

/* The port has the same place in the addresses of both families. */
static uint16_t read_port(const struct cmsghdr *item)
{
    struct sockaddr_in address;

    memcpy(&address, CMSG_DATA(item), sizeof address);
    return ntohs(address.sin_port);
}

static void describe(struct udp_message *message, struct mmsghdr *received)
{
    struct msghdr *header = &received->msg_hdr;

    message->run.size = received->msg_len;
    message->run.segment = received->msg_len;
    message->truncated = header->msg_flags & MSG_TRUNC;
    ip_unmap(&message->peer);
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        if (is_item(item, IPPROTO_UDP, UDP_GRO))
            message->run.segment = (size_t)read_int(item);
        else if (is_item(item, SOL_SOCKET, SO_RXQ_OVFL))
            message->overflows = (uint32_t)read_int(item);
        else if (is_item(item, IPPROTO_IP, IP_PKTINFO))
            read_destination_v4(message, CMSG_DATA(item));
        else if (is_item(item, IPPROTO_IPV6, IPV6_PKTINFO))
            read_destination_v6(message, CMSG_DATA(item));
        else if (is_item(item, IPPROTO_IP, IP_ORIGDSTADDR) ||
                 is_item(item, IPPROTO_IPV6, IPV6_ORIGDSTADDR))
            message->local_port = read_port(item);
        else if (is_item(item, IPPROTO_IP, IP_TOS))
            message->run.tos = *CMSG_DATA(item);
        else if (is_item(item, IPPROTO_IPV6, IPV6_TCLASS))
            message->run.tos = (uint8_t)read_int(item);
    }
}

static int receive(struct udp_rx *udp_rx, int fd, struct mmsghdr *headers, unsigned room)
{
    if (room > 1 && !udp_rx->one_by_one) {
        int count = recvmmsg(fd, headers, room, 0, NULL);
        if (count >= 0 || errno != ENOSYS)
            return count < 0 ? -errno : count;
        udp_rx->one_by_one = true;
    }
    ssize_t size = recvmsg(fd, &headers->msg_hdr, 0);
    if (size < 0)
        return -errno;
    headers->msg_len = (unsigned)size;
    return 1;
}

int udp_rx_receive(struct udp_rx *udp_rx, int fd, struct udp_rx_hint *rx_hint,
                   const struct udp_message **messages)
{
    unsigned first = udp_rx->used;
    unsigned room = rx_hint->singles > 0 ? 1 : MIN(DATAGRAM_BATCH - first, RECEIVE_MAX);
    int count = receive(udp_rx, fd, &udp_rx->headers[first], room);

    if (rx_hint->singles > 0)
        rx_hint->singles--;
    else if (count == 1)
        rx_hint->singles = SINGLES_AFTER_ONE;
    for (int i = 0; i < count; i++, udp_rx->used++)
        describe(&udp_rx->messages[udp_rx->used], &udp_rx->headers[udp_rx->used]);
    *messages = &udp_rx->messages[first];
    return count;
}

/* The kernel's count only grows, and wraps. */
uint32_t udp_rx_new_overflows(uint32_t *seen, const struct udp_message *message)
{
    uint32_t more = message->overflows - *seen;

    if (more > INT32_MAX)
        return 0;
    *seen = message->overflows;
    return more;
}
