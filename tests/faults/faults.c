/*
 * An LD_PRELOAD library that makes chosen system calls fail and counts those that tests ask about,
 * so that the product needs no switches for its fallbacks.
 *
 * ARKNET_FAULTS  names from `fault_names`, separated by commas
 * ARKNET_COUNTS  a file to create and keep up to date: an array of `struct count`. A fault is
 *                counted under its own name each time it strikes.
 *
 * If a file has that name followed by ".send-N" or ".receive-N", the process that is about to send
 * an upgrade's message of type N, or has received its header, removes the file and stops itself.
 */
#include <bpf/bpf.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    STOCK_BUFFER_BYTES = 212992,
    BUSY_POLL_LOOKS = 12,
    SLOW_WATCH_US = 500,
    HEADER_BYTES = 20, /* of an upgrade's messages */
};

enum fault {
    FAULT_PIPE_SIZE,     /* F_SETPIPE_SZ: EPERM, as for a user who has too many pipes */
    FAULT_MMSG,          /* recvmmsg and sendmmsg: ENOSYS */
    FAULT_GRO_OPTION,    /* setting UDP_GRO: ENOPROTOOPT */
    FAULT_GSO_OPTION,    /* getting UDP_SEGMENT: ENOPROTOOPT */
    FAULT_GSO_MESSAGE,   /* sending with UDP_SEGMENT: EIO, as on a route without checksum offload */
    FAULT_STALL,         /* recvmmsg: blocks while the test holds a lock on ARKNET_COUNTS */
    FAULT_SMALL_BUFFERS, /* SO_RCVBUF and SO_SNDBUF: capped as on most machines */
    FAULT_FULL_MAP,      /* bpf_map_update_elem of a new key: E2BIG */
    FAULT_SLOW_WATCH,    /* epoll_ctl: sleeps first, so that a session is slow to start */
    FAULT_COUNT,
};

/* Calls that succeeded. */
enum event {
    EVENT_SPLICE,
    EVENT_RECVMMSG,
    EVENT_SENDMMSG,
    EVENT_GRO,
    EVENT_GSO,
    EVENT_BUSY_POLL,    /* a run of empty looks at an epoll */
    EVENT_FIRST_ACCEPT, /* of a thread */
    EVENT_COUNT,
};

static const char *const fault_names[FAULT_COUNT] = {
    [FAULT_PIPE_SIZE] = "pipe_size",         [FAULT_MMSG] = "mmsg",
    [FAULT_GRO_OPTION] = "gro_option",       [FAULT_GSO_OPTION] = "gso_option",
    [FAULT_GSO_MESSAGE] = "gso_message",     [FAULT_STALL] = "stall",
    [FAULT_SMALL_BUFFERS] = "small_buffers", [FAULT_FULL_MAP] = "full_map",
    [FAULT_SLOW_WATCH] = "slow_watch",
};

static const char *const event_names[EVENT_COUNT] = {
    [EVENT_SPLICE] = "splice",
    [EVENT_RECVMMSG] = "recvmmsg",
    [EVENT_SENDMMSG] = "sendmmsg",
    [EVENT_GRO] = "gro",
    [EVENT_GSO] = "gso",
    [EVENT_BUSY_POLL] = "busy_poll",
    [EVENT_FIRST_ACCEPT] = "first_accept",
};

struct count {
    char name[24];
    _Atomic uint64_t value;
};

struct counts {
    struct count faults[FAULT_COUNT];
    struct count events[EVENT_COUNT];
};

static struct counts *counts;
static const char *counts_path;
static bool enabled[FAULT_COUNT];

static struct {
    __typeof__(fcntl) *fcntl;
    __typeof__(fcntl64) *fcntl64;
    __typeof__(splice) *splice;
    __typeof__(accept4) *accept4;
    __typeof__(epoll_ctl) *epoll_ctl;
    __typeof__(epoll_wait) *epoll_wait;
    __typeof__(getsockopt) *getsockopt;
    __typeof__(setsockopt) *setsockopt;
    __typeof__(recvmsg) *recvmsg;
    __typeof__(recvmmsg) *recvmmsg;
    __typeof__(sendmsg) *sendmsg;
    __typeof__(sendmmsg) *sendmmsg;
    __typeof__(bpf_map_update_elem) *bpf_map_update_elem;
} real;

static _Noreturn void give_up(const char *what)
{
    (void)fprintf(stderr, "fault library: %s\n", what);
    _exit(EXIT_FAILURE);
}

static void enable_faults(const char *list)
{
    while (list && *list) {
        size_t length = strcspn(list, ",");
        size_t i = 0;

        while (i < FAULT_COUNT &&
               (strlen(fault_names[i]) != length || strncmp(fault_names[i], list, length) != 0))
            i++;
        if (i == FAULT_COUNT)
            give_up("ARKNET_FAULTS names an unknown fault");
        enabled[i] = true;
        list += length + strspn(list + length, ",");
    }
}

static void name_counts(struct count *first, const char *const *names, size_t length)
{
    for (size_t i = 0; i < length; i++)
        (void)snprintf(first[i].name, sizeof first[i].name, "%s", names[i]);
}

static void map_counts(const char *path)
{
    int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;

    if (fd < 0 || ftruncate(fd, sizeof *counts) < 0)
        give_up("ARKNET_COUNTS must name a file that can be written");
    counts = mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (counts == MAP_FAILED)
        give_up("cannot map ARKNET_COUNTS");
    close(fd);
    name_counts(counts->faults, fault_names, FAULT_COUNT);
    name_counts(counts->events, event_names, EVENT_COUNT);
}

#define FIND_REAL(name) (real.name = (__typeof__(real.name))dlsym(RTLD_NEXT, #name))

__attribute__((constructor)) static void set_up(void)
{
    FIND_REAL(fcntl);
    FIND_REAL(fcntl64);
    FIND_REAL(splice);
    FIND_REAL(accept4);
    FIND_REAL(epoll_ctl);
    FIND_REAL(epoll_wait);
    FIND_REAL(getsockopt);
    FIND_REAL(setsockopt);
    FIND_REAL(recvmsg);
    FIND_REAL(recvmmsg);
    FIND_REAL(sendmsg);
    FIND_REAL(sendmmsg);
    FIND_REAL(bpf_map_update_elem);
    enable_faults(getenv("ARKNET_FAULTS"));
    counts_path = getenv("ARKNET_COUNTS");
    map_counts(counts_path);
}

static void note(enum event event, bool happened)
{
    if (happened)
        atomic_fetch_add_explicit(&counts->events[event].value, 1, memory_order_relaxed);
}

/* Whether the call is to fail; if so, errno is set. */
static bool strikes(enum fault fault, int error)
{
    if (!enabled[fault])
        return false;
    atomic_fetch_add_explicit(&counts->faults[fault].value, 1, memory_order_relaxed);
    errno = error;
    return true;
}

static void stall_while_locked(void)
{
    int fd = open(counts_path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        give_up("cannot open ARKNET_COUNTS");
    if (flock(fd, LOCK_SH | LOCK_NB) < 0 && strikes(FAULT_STALL, 0))
        flock(fd, LOCK_SH);
    close(fd);
}

static void halt_if_asked(const char *direction, const struct msghdr *message)
{
    static const char start[] = {'A', 'R', 'K', 'U', 0, 0, 0};
    char path[PATH_MAX];

    if (message->msg_name || message->msg_iovlen != 1 || message->msg_iov->iov_len != HEADER_BYTES)
        return;
    const char *header = message->msg_iov->iov_base;
    if (memcmp(header, start, sizeof start) != 0)
        return;
    (void)snprintf(path, sizeof path, "%s.%s-%d", counts_path, direction, header[sizeof start]);
    if (unlink(path) == 0)
        (void)raise(SIGSTOP);
}

static bool carries(const struct msghdr *message, int udp_option)
{
    struct msghdr copy = *message;

    for (struct cmsghdr *part = CMSG_FIRSTHDR(&copy); part; part = CMSG_NXTHDR(&copy, part))
        if (part->cmsg_level == IPPROTO_UDP && part->cmsg_type == udp_option)
            return true;
    return false;
}

/* The C library gives its parameters reserved names, which these definitions cannot repeat. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* Like the C library, this takes one word whether or not the command has an argument. */
#define DEFINE_FCNTL(name)                                                                         \
    int name(int fd, int command, ...)                                                             \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, command);                                                              \
        void *argument = va_arg(arguments, void *);                                                \
        va_end(arguments);                                                                         \
        if (command == F_SETPIPE_SZ && strikes(FAULT_PIPE_SIZE, EPERM))                            \
            return -1;                                                                             \
        return real.name(fd, command, argument);                                                   \
    }

DEFINE_FCNTL(fcntl)
DEFINE_FCNTL(fcntl64)

ssize_t splice(int from, loff_t *from_offset, int to, loff_t *to_offset, size_t size,
               unsigned flags)
{
    ssize_t moved = real.splice(from, from_offset, to, to_offset, size, flags);

    note(EVENT_SPLICE, moved > 0);
    return moved;
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
    static _Thread_local bool has_accepted;
    int client = real.accept4(fd, address, size, flags);

    note(EVENT_FIRST_ACCEPT, client >= 0 && !has_accepted);
    has_accepted |= client >= 0;
    return client;
}

int epoll_ctl(int fd, int operation, int watched, struct epoll_event *event)
{
    if (strikes(FAULT_SLOW_WATCH, 0))
        usleep(SLOW_WATCH_US);
    return real.epoll_ctl(fd, operation, watched, event);
}

int epoll_wait(int fd, struct epoll_event *events, int room, int timeout_ms)
{
    static _Thread_local unsigned empty_looks;
    int count = real.epoll_wait(fd, events, room, timeout_ms);

    empty_looks = count == 0 && timeout_ms == 0 ? empty_looks + 1 : 0;
    note(EVENT_BUSY_POLL, empty_looks == BUSY_POLL_LOOKS);
    return count;
}

int getsockopt(int fd, int level, int option, void *value, socklen_t *size)
{
    if (level == IPPROTO_UDP && option == UDP_SEGMENT && strikes(FAULT_GSO_OPTION, ENOPROTOOPT))
        return -1;
    return real.getsockopt(fd, level, option, value, size);
}

int setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
    if (level == IPPROTO_UDP && option == UDP_GRO && strikes(FAULT_GRO_OPTION, ENOPROTOOPT))
        return -1;
    if (level == SOL_SOCKET && (option == SO_RCVBUF || option == SO_SNDBUF) &&
        strikes(FAULT_SMALL_BUFFERS, 0))
        return real.setsockopt(fd, level, option, &(int){STOCK_BUFFER_BYTES}, sizeof(int));
    return real.setsockopt(fd, level, option, value, size);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    ssize_t size = real.recvmsg(fd, message, flags);

    note(EVENT_GRO, size >= 0 && carries(message, UDP_GRO));
    if (size == HEADER_BYTES)
        halt_if_asked("receive", message);
    return size;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned length, int flags, struct timespec *timeout)
{
    if (strikes(FAULT_MMSG, ENOSYS))
        return -1;
    if (enabled[FAULT_STALL])
        stall_while_locked();

    int received = real.recvmmsg(fd, messages, length, flags, timeout);

    note(EVENT_RECVMMSG, received > 0);
    for (int i = 0; i < received; i++)
        note(EVENT_GRO, carries(&messages[i].msg_hdr, UDP_GRO));
    return received;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    bool segmented = carries(message, UDP_SEGMENT);

    if (segmented && strikes(FAULT_GSO_MESSAGE, EIO))
        return -1;
    halt_if_asked("send", message);

    ssize_t size = real.sendmsg(fd, message, flags);

    note(EVENT_GSO, size >= 0 && segmented);
    return size;
}

/* As in the kernel, a message that fails ends the batch, and is an error only if it came first. */
int sendmmsg(int fd, struct mmsghdr *messages, unsigned length, int flags)
{
    if (strikes(FAULT_MMSG, ENOSYS))
        return -1;

    unsigned good = 0;

    while (good < length &&
           !(carries(&messages[good].msg_hdr, UDP_SEGMENT) && strikes(FAULT_GSO_MESSAGE, EIO)))
        good++;
    if (good == 0 && length > 0)
        return -1;

    int sent = real.sendmmsg(fd, messages, good, flags);

    note(EVENT_SENDMMSG, sent > 0);
    for (int i = 0; i < sent; i++)
        note(EVENT_GSO, carries(&messages[i].msg_hdr, UDP_SEGMENT));
    return sent;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

int bpf_map_update_elem(int fd, const void *key, const void *value, __u64 flags)
{
    if (flags == BPF_NOEXIST && strikes(FAULT_FULL_MAP, E2BIG))
        return -E2BIG;
    return real.bpf_map_update_elem(fd, key, value, flags);
}
