#include "net/udp/tx.h"

#include "net/socket.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SEGMENTS_MAX = 64,           /* the kernel's UDP_MAX_SEGMENTS before Linux 6.9 */
    SEGMENTED_BYTES_MAX = 65000, /* one IP packet, with room for any header */
    VECTORS_MAX = 4 * DATAGRAM_BATCH,
};

enum support {
    SUPPORT_UNKNOWN,
    SUPPORT_YES,
    SUPPORT_NO
};

/* What one entry of sendmmsg carries. */
struct message {
    struct udp_path *path;
    struct iovec *vectors;
    size_t vector_count;
    size_t size;
    size_t segment;
    size_t datagrams;
    uint8_t tos;
    bool prefixed;
};

/* What goes in front of each datagram of a run. */
struct prefix {
    size_t size;
    char bytes[PROXY_WRITE_MAX];
};

struct udp_tx {
    enum support segmenting;
    bool one_by_one; /* there is no sendmmsg */

    size_t queued;
    struct udp_path *paths[DATAGRAM_BATCH];
    struct datagram_run runs[DATAGRAM_BATCH];
    struct prefix prefixes[DATAGRAM_BATCH];

    /* The call being put together, all for one socket. */
    unsigned message_count;
    size_t vector_count;
    struct message messages[DATAGRAM_BATCH];
    struct iovec vectors[VECTORS_MAX];
    struct mmsghdr headers[DATAGRAM_BATCH];
    struct datagram_control controls[DATAGRAM_BATCH];
    int twin;        /* of that socket, while it is full */
    int twin_family; /* AF_UNSPEC when there is none */
    union ip listening;
};

struct udp_tx *udp_tx_create(void)
{
    return calloc(1, sizeof(struct udp_tx));
}

void udp_tx_destroy(struct udp_tx *udp_tx)
{
    free(udp_tx);
}

void udp_tx_add(struct udp_tx *udp_tx, struct udp_path *path, const struct datagram_run *run,
                const struct proxy_header *header)
{
    if (udp_tx->queued == DATAGRAM_BATCH)
        udp_tx_flush(udp_tx);

    struct prefix *prefix = &udp_tx->prefixes[udp_tx->queued];
    prefix->size = header ? proxy_write(prefix->bytes, 2, SOCK_DGRAM, header) : 0;
    udp_tx->paths[udp_tx->queued] = path;
    udp_tx->runs[udp_tx->queued++] = *run;
}

static void add_control(struct msghdr *header, int level, int type, const void *data, size_t size)
{
    struct cmsghdr *item = (void *)((char *)header->msg_control + header->msg_controllen);

    memset(item, 0, CMSG_SPACE(size));
    *item = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(item), data, size);
    header->msg_controllen += CMSG_SPACE(size);
}

static void address(struct msghdr *header, struct datagram_control *control,
                    const struct message *message)
{
    const union ip *to = message->path->to;
    const union ip *from = message->path->from;

    *header = (struct msghdr){
        .msg_name = (void *)to,
        .msg_namelen = to ? ip_length(to) : 0,
        .msg_iov = message->vectors,
        .msg_iovlen = message->vector_count,
        .msg_control = control,
    };
    if (message->datagrams > 1) {
        uint16_t segment = (uint16_t)message->segment;
        add_control(header, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof segment);
    }
    /* The kernel takes the one that fits the packet's family. */
    if (message->tos) {
        add_control(header, IPPROTO_IP, IP_TOS, &(int){message->tos}, sizeof(int));
        add_control(header, IPPROTO_IPV6, IPV6_TCLASS, &(int){message->tos}, sizeof(int));
    }
    if (from && from->sa.sa_family == AF_INET) {
        struct in_pktinfo info = {.ipi_spec_dst = from->v4.sin_addr};
        add_control(header, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
    } else if (from) {
        struct in6_pktinfo info = {from->v6.sin6_addr, from->v6.sin6_scope_id};
        add_control(header, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
    }
}

/* sendto spares the kernel from copying and checking a header. */
static ssize_t send_one(int fd, const struct msghdr *header)
{
    if (header->msg_controllen > 0 || header->msg_iovlen > 1)
        return sendmsg(fd, header, 0);
    return sendto(fd, header->msg_iov->iov_base, header->msg_iov->iov_len, 0, header->msg_name,
                  header->msg_namelen);
}

/* Returns how many messages went, at least one, or the first one's error. */
static int send_some(struct udp_tx *udp_tx, int fd, struct mmsghdr *headers, unsigned count)
{
    for (;;) {
        int sent;
        bool alone = count == 1 || udp_tx->one_by_one;
        if (alone)
            sent = send_one(fd, &headers->msg_hdr) < 0 ? -1 : 1;
        else
            sent = sendmmsg(fd, headers, count, 0);

        if (sent > 0)
            return sent;
        if (errno == ENOSYS && !alone)
            udp_tx->one_by_one = true;
        else if (errno != EINTR)
            return -errno;
    }
}

/* On a connected socket the error may be ICMP's about an earlier datagram, so it is tried twice. */
static int send_with_retry(struct udp_tx *udp_tx, struct udp_path *path, struct mmsghdr *headers,
                           unsigned count)
{
    int sent = send_some(udp_tx, path->fd, headers, count);
    return sent > 0 || path->to || sent == -EAGAIN ? sent
                                                   : send_some(udp_tx, path->fd, headers, count);
}

static void close_twin(struct udp_tx *udp_tx)
{
    if (udp_tx->twin_family != AF_UNSPEC && udp_tx->twin >= 0)
        close(udp_tx->twin);
    udp_tx->twin_family = AF_UNSPEC;
}

/*
 * What waits for a neighbour that does not answer stays charged to the socket for seconds, so a few
 * clients that have vanished can fill a listener's buffer. The others must not lose by that.
 */
static int send_through_twin(struct udp_tx *udp_tx, const struct message *message)
{
    struct udp_path path = *message->path;
    struct message copy = *message;
    struct datagram_control control;
    struct mmsghdr header;

    if (udp_tx->twin_family != path.to->sa.sa_family) {
        close_twin(udp_tx);
        udp_tx->twin_family = path.to->sa.sa_family;
        udp_tx->twin = socket_open_twin(path.fd, udp_tx->twin_family, &udp_tx->listening);
    }
    path.from = path.from ? path.from : &udp_tx->listening;
    copy.path = &path;
    address(&header.msg_hdr, &control, &copy);
    return udp_tx->twin < 0 ? -EAGAIN : send_some(udp_tx, udp_tx->twin, &header, 1);
}

static int send_past_full_listener(struct udp_tx *udp_tx, const struct message *message)
{
    int sent = send_through_twin(udp_tx, message);

    if (sent != -EAGAIN || udp_tx->twin < 0)
        return sent;
    close_twin(udp_tx);
    return send_through_twin(udp_tx, message);
}

static void send_alone(struct udp_tx *udp_tx, const struct message *whole, struct iovec *vectors,
                       size_t count)
{
    struct udp_path *path = whole->path;
    struct message one = {
        .path = path, .tos = whole->tos, .vectors = vectors, .vector_count = count};
    struct datagram_control control;
    struct mmsghdr header;

    address(&header.msg_hdr, &control, &one);
    int sent = send_with_retry(udp_tx, path, &header, 1);
    if (sent == -EAGAIN && path->to)
        sent = send_past_full_listener(udp_tx, &one);
    if (sent < 0)
        path->failed(path, sent, 1);
}

/* With a prefix, each datagram is two vectors; without, a vector may hold several. */
static void send_apart(struct udp_tx *udp_tx, const struct message *refused)
{
    for (size_t i = 0; i < refused->vector_count; i++) {
        struct iovec *whole = &refused->vectors[i];
        if (refused->prefixed) {
            send_alone(udp_tx, refused, whole, 2);
            i++;
            continue;
        }
        for (size_t offset = 0; offset < whole->iov_len; offset += refused->segment)
            send_alone(udp_tx, refused,
                       &(struct iovec){(char *)whole->iov_base + offset,
                                       MIN(refused->segment, whole->iov_len - offset)},
                       1);
    }
}

static void recover(struct udp_tx *udp_tx, const struct message *message, int error)
{
    /* EINVAL and EMSGSIZE: the segment exceeds the MTU. EIO: the route segments nothing. */
    if (message->datagrams > 1 && (error == -EINVAL || error == -EMSGSIZE || error == -EIO)) {
        message->path->refused_segment = error == -EIO ? 1 : (uint16_t)message->segment;
        send_apart(udp_tx, message);
    } else {
        message->path->failed(message->path, error, message->datagrams);
    }
}

static void transmit(struct udp_tx *udp_tx)
{
    unsigned count = udp_tx->message_count;

    for (unsigned i = 0; i < count; i++)
        address(&udp_tx->headers[i].msg_hdr, &udp_tx->controls[i], &udp_tx->messages[i]);
    for (unsigned i = 0; i < count;) {
        int sent =
            send_with_retry(udp_tx, udp_tx->messages[i].path, &udp_tx->headers[i], count - i);
        if (sent == -EAGAIN && udp_tx->messages[i].path->to)
            sent = send_past_full_listener(udp_tx, &udp_tx->messages[i]);
        if (sent > 0)
            i += (unsigned)sent;
        else
            recover(udp_tx, &udp_tx->messages[i++], sent);
    }
    close_twin(udp_tx);
    udp_tx->message_count = 0;
    udp_tx->vector_count = 0;
}

/* A kernel without UDP_SEGMENT would ignore the request and send one merged datagram. */
static bool kernel_segments(struct udp_tx *udp_tx, int fd)
{
    if (udp_tx->segmenting == SUPPORT_UNKNOWN) {
        int value;
        socklen_t size = sizeof value;
        bool known = getsockopt(fd, IPPROTO_UDP, UDP_SEGMENT, &value, &size) == 0;
        udp_tx->segmenting = known && socket_coalesces_datagrams() ? SUPPORT_YES : SUPPORT_NO;
    }
    return udp_tx->segmenting == SUPPORT_YES;
}

static bool can_join(struct udp_tx *udp_tx, const struct message *last, const struct message *next)
{
    const struct udp_path *path = next->path;
    size_t size = next->segment;

    return last->path == path && last->tos == next->tos && last->prefixed == next->prefixed &&
           size > 0 && size <= last->segment && last->size == last->datagrams * last->segment &&
           last->datagrams < SEGMENTS_MAX && last->size + size <= SEGMENTED_BYTES_MAX &&
           (path->refused_segment == 0 || last->segment < path->refused_segment) &&
           kernel_segments(udp_tx, path->fd);
}

static struct message *message_for(struct udp_tx *udp_tx, struct message wanted)
{
    if (udp_tx->message_count == DATAGRAM_BATCH || udp_tx->vector_count + 2 > VECTORS_MAX)
        transmit(udp_tx);
    struct message *next = &udp_tx->messages[udp_tx->message_count];
    if (udp_tx->message_count > 0 && can_join(udp_tx, next - 1, &wanted))
        return next - 1;

    *next = wanted;
    next->vectors = &udp_tx->vectors[udp_tx->vector_count];
    udp_tx->message_count++;
    return next;
}

static void add_vector(struct udp_tx *udp_tx, struct message *message, const char *bytes,
                       size_t size)
{
    message->vectors[message->vector_count++] = (struct iovec){(char *)bytes, size};
    udp_tx->vector_count++;
}

static void pack_run(struct udp_tx *udp_tx, struct udp_path *path, const struct datagram_run *run,
                     const struct prefix *prefix)
{
    size_t offset = 0;

    do {
        size_t size = MIN(run->segment, run->size - offset);
        struct message *message =
            message_for(udp_tx, (struct message){.path = path,
                                                 .segment = prefix->size + size,
                                                 .tos = run->tos,
                                                 .prefixed = prefix->size > 0});
        if (prefix->size > 0)
            add_vector(udp_tx, message, prefix->bytes, prefix->size);
        if (offset > 0 && message->vector_count > 0 && prefix->size == 0)
            message->vectors[message->vector_count - 1].iov_len += size;
        else
            add_vector(udp_tx, message, run->bytes + offset, size);
        message->size += prefix->size + size;
        message->datagrams++;
        offset += size;
    } while (offset < run->size);
}

/* Packs the run at `first` and every later one for the same path. */
static void pack_path(struct udp_tx *udp_tx, size_t first)
{
    struct udp_path *path = udp_tx->paths[first];

    for (size_t i = first; i < udp_tx->queued; i++) {
        if (udp_tx->paths[i] == path) {
            pack_run(udp_tx, path, &udp_tx->runs[i], &udp_tx->prefixes[i]);
            udp_tx->paths[i] = NULL;
        }
    }
}

void udp_tx_flush(struct udp_tx *udp_tx)
{
    for (size_t first = 0; first < udp_tx->queued; first++) {
        const struct udp_path *path = udp_tx->paths[first];
        if (!path)
            continue;
        pack_path(udp_tx, first);
        for (size_t i = first + 1; path->to && i < udp_tx->queued; i++)
            if (udp_tx->paths[i] && udp_tx->paths[i]->fd == path->fd)
                pack_path(udp_tx, i);
        transmit(udp_tx);
    }
    udp_tx->queued = 0;
}

void udp_tx_finish_path(struct udp_tx *udp_tx, const struct udp_path *path)
{
    for (size_t i = 0; i < udp_tx->queued; i++)
        if (udp_tx->paths[i] == path)
            udp_tx_flush(udp_tx);
}
