#include "upgrade/wire.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    FAMILY_NONE = 0,
    FAMILY_UNIX = 1,
    FAMILY_IPV4 = 4,
    FAMILY_IPV6 = 6,
};

void wire_clear(struct wire_message *message)
{
    queue_clear(&message->bytes);
    queue_clear(&message->fds);
    message->failed = false;
}

static void put(struct wire_message *message, const void *bytes, size_t size)
{
    message->failed = message->failed || !queue_append(&message->bytes, bytes, size);
}

void pack_number(struct wire_message *message, uint64_t number)
{
    uint8_t bytes[10];
    size_t size = 0;

    for (; number >= 0x80; number >>= 7)
        bytes[size++] = (uint8_t)(number | 0x80);
    bytes[size++] = (uint8_t)number;
    put(message, bytes, size);
}

void pack_bytes(struct wire_message *message, const void *bytes, size_t size)
{
    pack_number(message, size);
    put(message, bytes, size);
}

void pack_text(struct wire_message *message, const char *text)
{
    text = text ? text : "";
    put(message, text, strlen(text) + 1);
}

void pack_ip(struct wire_message *message, const union ip *ip)
{
    if (ip->sa.sa_family == AF_INET) {
        pack_number(message, FAMILY_IPV4);
        put(message, &ip->v4.sin_addr, sizeof ip->v4.sin_addr);
        pack_number(message, ip_port(ip));
    } else if (ip->sa.sa_family == AF_INET6) {
        pack_number(message, FAMILY_IPV6);
        put(message, &ip->v6.sin6_addr, sizeof ip->v6.sin6_addr);
        pack_number(message, ip_port(ip));
        pack_number(message, ip->v6.sin6_scope_id);
    } else {
        pack_number(message, ip->sa.sa_family == AF_UNIX ? FAMILY_UNIX : FAMILY_NONE);
    }
}

void pack_fd(struct wire_message *message, int fd)
{
    if (fd >= 0 && !queue_append(&message->fds, &fd, sizeof fd))
        message->failed = true;
    pack_number(message, fd < 0 ? 0 : wire_fd_count(message));
}

size_t pack_record(struct wire_message *message, unsigned kind)
{
    pack_number(message, kind);
    put(message, &(uint32_t){0}, sizeof(uint32_t));
    return message->bytes.end;
}

void pack_record_end(struct wire_message *message, size_t start)
{
    uint32_t size = htonl((uint32_t)(message->bytes.end - start));

    if (!message->failed)
        memcpy(message->bytes.bytes + start - sizeof size, &size, sizeof size);
}

struct wire_reader unpack(struct wire_message *message)
{
    const char *bytes = message->bytes.bytes ? message->bytes.bytes : "";

    return (struct wire_reader){message, bytes, bytes + message->bytes.end};
}

/* Returns NULL when there are not so many. */
static const char *take(struct wire_reader *from, size_t size)
{
    if (!unpack_expect(from, size <= (size_t)(from->end - from->at)))
        return NULL;
    from->at += size;
    return from->at - size;
}

static void take_into(struct wire_reader *from, void *out, size_t size)
{
    const char *bytes = take(from, size);

    if (bytes)
        memcpy(out, bytes, size);
}

uint64_t unpack_number(struct wire_reader *from, uint64_t max)
{
    uint64_t number = 0;
    uint8_t byte;

    for (unsigned shift = 0;; shift += 7) {
        byte = 0;
        take_into(from, &byte, 1);
        if (!unpack_expect(from, shift < 63 || byte <= 1))
            return 0;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return unpack_expect(from, number <= max) ? number : 0;
    }
}

const char *unpack_bytes(struct wire_reader *from, size_t *size)
{
    *size = (size_t)unpack_number(from, SIZE_MAX);
    const char *bytes = take(from, *size);

    if (bytes)
        return bytes;
    *size = 0;
    return "";
}

const char *unpack_text(struct wire_reader *from)
{
    const char *text = take(from, strnlen(from->at, (size_t)(from->end - from->at)) + 1);

    return text ? text : "";
}

union ip unpack_ip(struct wire_reader *from)
{
    uint64_t family = unpack_number(from, FAMILY_IPV6);
    union ip ip = {0};

    if (family == FAMILY_IPV4) {
        ip.sa.sa_family = AF_INET;
        take_into(from, &ip.v4.sin_addr, sizeof ip.v4.sin_addr);
        ip_set_port(&ip, (uint16_t)unpack_number(from, UINT16_MAX));
    } else if (family == FAMILY_IPV6) {
        ip.sa.sa_family = AF_INET6;
        take_into(from, &ip.v6.sin6_addr, sizeof ip.v6.sin6_addr);
        ip_set_port(&ip, (uint16_t)unpack_number(from, UINT16_MAX));
        ip.v6.sin6_scope_id = (uint32_t)unpack_number(from, UINT32_MAX);
    } else if (unpack_expect(from, family <= FAMILY_UNIX) && family == FAMILY_UNIX) {
        ip.sa.sa_family = AF_UNIX;
    }
    return ip;
}

int unpack_fd(struct wire_reader *from)
{
    uint64_t number = unpack_number(from, wire_fd_count(from->message));
    if (number == 0)
        return -1;

    int *place = &wire_fds(from->message)[number - 1];
    int fd = *place;
    *place = -1;
    unpack_expect(from, fd >= 0);
    return fd;
}

bool unpack_record(struct wire_reader *from, unsigned kind, struct wire_reader *record)
{
    while (from->at < from->end && !from->message->failed) {
        uint64_t found = unpack_number(from, UINT32_MAX);
        uint32_t size = 0;

        take_into(from, &size, sizeof size);
        const char *start = take(from, ntohl(size));
        if (start && found == kind) {
            *record = (struct wire_reader){from->message, start, from->at};
            return true;
        }
    }
    return false;
}

enum {
    MAGIC = 0x41524b55, /* "ARKU" */
    FDS_AT_ONCE = 253,  /* the kernel's SCM_MAX_FD */
    FDS_MAX = 1 << 28,
    TYPE_MAX = 255,
};

struct __attribute__((packed)) header {
    uint32_t magic;
    uint32_t type;
    uint32_t fd_count;
    uint64_t size;
};

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(FDS_AT_ONCE * sizeof(int))];
};

void wire_set_timeout(int fd, unsigned seconds)
{
    struct timeval timeout = {.tv_sec = (time_t)seconds};

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

/* Moves all of the message's one vector; what is in its control goes with the first byte. */
static int transfer(int fd, struct msghdr *message, bool sending)
{
    struct iovec *rest = message->msg_iov;

    while (rest->iov_len > 0) {
        ssize_t count =
            sending ? sendmsg(fd, message, MSG_NOSIGNAL) : recvmsg(fd, message, MSG_CMSG_CLOEXEC);
        if (count == 0 || (count < 0 && errno == ECONNRESET))
            return -EPIPE;
        if (count < 0 && errno != EINTR)
            return errno == EAGAIN ? -ETIMEDOUT : -errno;
        if (count > 0)
            *rest = (struct iovec){(char *)rest->iov_base + count, rest->iov_len - (size_t)count};
    }
    return 0;
}

static int transfer_bytes(int fd, void *bytes, size_t size, bool sending)
{
    return transfer(fd, &(struct msghdr){.msg_iov = &(struct iovec){bytes, size}, .msg_iovlen = 1},
                    sending);
}

static int transfer_fds(int fd, int *fds, size_t count, bool sending)
{
    size_t size = count * sizeof(int);
    union rights rights = {.space = {0}};
    char carrier = 0;
    struct msghdr message = {
        .msg_iov = &(struct iovec){&carrier, 1},
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = CMSG_SPACE(size),
    };

    if (sending) {
        rights.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&rights.header), fds, size);
    }
    int error = transfer(fd, &message, sending);
    if (error || sending)
        return error;
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    if (rights.header.cmsg_type != SCM_RIGHTS || rights.header.cmsg_len != CMSG_LEN(size))
        return -EBADMSG;
    memcpy(fds, CMSG_DATA(&rights.header), size);
    return 0;
}

static int transfer_contents(int fd, const struct wire_message *message, bool sending)
{
    size_t count = wire_fd_count(message);
    int error = transfer_bytes(fd, message->bytes.bytes, message->bytes.end, sending);

    for (size_t done = 0; done < count && !error; done += FDS_AT_ONCE)
        error = transfer_fds(fd, wire_fds(message) + done, MIN(count - done, FDS_AT_ONCE), sending);
    return error;
}

int wire_send(int fd, unsigned type, const struct wire_message *message)
{
    struct header header = {htobe32(MAGIC), htobe32(type),
                            htobe32((uint32_t)wire_fd_count(message)), htobe64(message->bytes.end)};
    int error = message->failed ? -ENOMEM : transfer_bytes(fd, &header, sizeof header, true);

    return error ? error : transfer_contents(fd, message, true);
}

static bool make_room(struct queue *queue, size_t size)
{
    *queue = (struct queue){.bytes = size > 0 ? malloc(size) : NULL, .end = size, .capacity = size};
    return queue->bytes || size == 0;
}

int wire_receive(int fd, struct wire_message *message)
{
    struct header header;
    int error = transfer_bytes(fd, &header, sizeof header, false);
    if (error)
        return error;

    uint32_t type = be32toh(header.type);
    uint32_t fd_count = be32toh(header.fd_count);
    uint64_t size = be64toh(header.size);
    if (be32toh(header.magic) != MAGIC || type > TYPE_MAX || fd_count > FDS_MAX ||
        size > MIN(SIZE_MAX / 2, UINT64_C(1) << 36))
        return -EBADMSG;
    if (!make_room(&message->bytes, (size_t)size) ||
        !make_room(&message->fds, fd_count * sizeof(int)))
        return -ENOMEM;
    error = transfer_contents(fd, message, false);
    return error ? error : (int)type;
}
