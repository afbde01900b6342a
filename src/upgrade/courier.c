#include "upgrade/courier.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAGIC = 0x41524b55, /* "ARKU" */
    FDS_AT_ONCE = 253,  /* the kernel's SCM_MAX_FD */
    FDS_MOST = 1 << 28,
    TYPE_MOST = 255,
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

void courier_set_patience(int fd, unsigned seconds)
{
    struct timeval patience = {.tv_sec = (time_t)seconds};

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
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

static int transfer_contents(int fd, const struct parcel *parcel, bool sending)
{
    size_t count = parcel_fd_count(parcel);
    int error = transfer_bytes(fd, parcel->bytes.bytes, parcel->bytes.end, sending);

    for (size_t done = 0; done < count && !error; done += FDS_AT_ONCE)
        error =
            transfer_fds(fd, parcel_fds(parcel) + done, MIN(count - done, FDS_AT_ONCE), sending);
    return error;
}

int courier_send(int fd, unsigned type, const struct parcel *parcel)
{
    struct header header = {htobe32(MAGIC), htobe32(type),
                            htobe32((uint32_t)parcel_fd_count(parcel)), htobe64(parcel->bytes.end)};
    int error = parcel->failed ? -ENOMEM : transfer_bytes(fd, &header, sizeof header, true);

    return error ? error : transfer_contents(fd, parcel, true);
}

static bool make_room(struct queue *queue, size_t size)
{
    *queue = (struct queue){.bytes = size > 0 ? malloc(size) : NULL, .end = size, .capacity = size};
    return queue->bytes || size == 0;
}

int courier_receive(int fd, struct parcel *parcel)
{
    struct header header;
    int error = transfer_bytes(fd, &header, sizeof header, false);
    if (error)
        return error;

    uint32_t type = be32toh(header.type);
    uint32_t fd_count = be32toh(header.fd_count);
    uint64_t size = be64toh(header.size);
    if (be32toh(header.magic) != MAGIC || type > TYPE_MOST || fd_count > FDS_MOST ||
        size > MIN(SIZE_MAX / 2, UINT64_C(1) << 36))
        return -EBADMSG;
    if (!make_room(&parcel->bytes, (size_t)size) ||
        !make_room(&parcel->fds, fd_count * sizeof(int)))
        return -ENOMEM;
    error = transfer_contents(fd, parcel, false);
    return error ? error : (int)type;
}
