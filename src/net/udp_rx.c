#include "net/udp_rx.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* Any datagram or coalesced run fits. The odd size spreads the buffers over the cache. */
    BUFFER_BYTES = 65536 + 5 * 64,
    RECEIVE_MOST = DATAGRAM_BATCH / 2,
    RECEIVE_LEAST = DATAGRAM_BATCH / 8,
    /* A batch that finds one datagram has paid for a second, failed receive. */
    SINGLES_AFTER_ONE = 7,
};

struct inbox {
    unsigned used;
    bool one_by_one; /* there is no recvmmsg */
    struct mmsghdr headers[DATAGRAM_BATCH];
    struct iovec vectors[DATAGRAM_BATCH];
    struct datagram_control controls[DATAGRAM_BATCH];
    struct arrival arrivals[DATAGRAM_BATCH];
    char buffers[DATAGRAM_BATCH][BUFFER_BYTES];
};

struct inbox *inbox_create(void)
{
    struct inbox *inbox = malloc(sizeof *inbox);

    if (!inbox)
        return NULL;
    inbox->one_by_one = false;
    inbox->used = DATAGRAM_BATCH;
    inbox_clear(inbox);
    return inbox;
}

void inbox_destroy(struct inbox *inbox)
{
    free(inbox);
}

bool inbox_is_full(const struct inbox *inbox)
{
    return DATAGRAM_BATCH - inbox->used < RECEIVE_LEAST;
}

void inbox_clear(struct inbox *inbox)
{
    for (unsigned i = 0; i < inbox->used; i++) {
        inbox->arrivals[i] = (struct arrival){.run.bytes = inbox->buffers[i]};
        inbox->vectors[i] = (struct iovec){inbox->buffers[i], BUFFER_BYTES};
        inbox->headers[i].msg_hdr = (struct msghdr){
            .msg_name = &inbox->arrivals[i].peer,
            .msg_namelen = sizeof(union ip),
            .msg_iov = &inbox->vectors[i],
            .msg_iovlen = 1,
            .msg_control = &inbox->controls[i],
            .msg_controllen = sizeof inbox->controls[i],
        };
    }
    inbox->used = 0;
}

static void read_destination_v4(struct arrival *arrival, const void *data)
{
    struct in_pktinfo info;

    memcpy(&info, data, sizeof info);
    /* For a datagram that was queued before the socket was ours. */
    if (info.ipi_spec_dst.s_addr == INADDR_ANY)
        info.ipi_spec_dst = info.ipi_addr;
    arrival->local = (union ip){0}; /* a dual-stack socket has just reported the mapped form */
    arrival->local.v4.sin_family = AF_INET;
    arrival->local.v4.sin_addr = info.ipi_spec_dst;
    arrival->to_group = info.ipi_addr.s_addr != info.ipi_spec_dst.s_addr;
}

static void read_destination_v6(struct arrival *arrival, const void *data)
{
    struct in6_pktinfo info;

    memcpy(&info, data, sizeof info);
    arrival->local.v6.sin6_family = AF_INET6;
    arrival->to_group = IN6_IS_ADDR_MULTICAST(&info.ipi6_addr);
    if (!arrival->to_group)
        arrival->local.v6.sin6_addr = info.ipi6_addr;
    if (IN6_IS_ADDR_LINKLOCAL(&info.ipi6_addr))
        arrival->local.v6.sin6_scope_id = info.ipi6_ifindex;
}

static void describe(struct arrival *arrival, struct mmsghdr *received)
{
    struct msghdr *header = &received->msg_hdr;

    arrival->run.size = received->msg_len;
    arrival->run.segment = received->msg_len;
    arrival->truncated = header->msg_flags & MSG_TRUNC;
    ip_unmap(&arrival->peer);
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item)) {
        if (item->cmsg_level == IPPROTO_UDP && item->cmsg_type == UDP_GRO) {
            int segment;
            memcpy(&segment, CMSG_DATA(item), sizeof segment);
            arrival->run.segment = (size_t)segment;
        } else if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_RXQ_OVFL) {
            memcpy(&arrival->overflows, CMSG_DATA(item), sizeof arrival->overflows);
        } else if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
            read_destination_v4(arrival, CMSG_DATA(item));
        } else if (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_PKTINFO) {
            read_destination_v6(arrival, CMSG_DATA(item));
        }
    }
}

static int receive(struct inbox *inbox, int fd, struct mmsghdr *headers, unsigned room)
{
    if (room > 1 && !inbox->one_by_one) {
        int count = recvmmsg(fd, headers, room, 0, NULL);
        if (count >= 0 || errno != ENOSYS)
            return count < 0 ? -errno : count;
        inbox->one_by_one = true;
    }
    ssize_t size = recvmsg(fd, &headers->msg_hdr, 0);
    if (size < 0)
        return -errno;
    headers->msg_len = (unsigned)size;
    return 1;
}

int inbox_receive(struct inbox *inbox, int fd, struct inbox_habit *habit,
                  const struct arrival **arrivals)
{
    unsigned first = inbox->used;
    unsigned room = habit->singles > 0 ? 1 : MIN(DATAGRAM_BATCH - first, RECEIVE_MOST);
    int count = receive(inbox, fd, &inbox->headers[first], room);

    if (habit->singles > 0)
        habit->singles--;
    else if (count == 1)
        habit->singles = SINGLES_AFTER_ONE;
    for (int i = 0; i < count; i++, inbox->used++)
        describe(&inbox->arrivals[inbox->used], &inbox->headers[inbox->used]);
    *arrivals = &inbox->arrivals[first];
    return count;
}

/* The kernel's count only grows, and wraps. */
uint32_t inbox_new_overflows(uint32_t *seen, const struct arrival *arrival)
{
    uint32_t more = arrival->overflows - *seen;

    if (more > INT32_MAX)
        return 0;
    *seen = arrival->overflows;
    return more;
}
