/*
 * Preloaded into arknetd, this makes its calls fail or come up short at random. Calls made by its
 * libraries are left alone.
 *
 * ARKNET_CHAOS names a file that holds a `struct board`, which the test and every process of the
 * daemon share. Nothing strikes until the test sets the odds. The seed fixes each process's draws,
 * but which call meets which draw depends on timing.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum fault {
    /* Mild: no session may suffer from these. */
    FAULT_INTERRUPT,
    FAULT_AGAIN,
    FAULT_SHORT,
    FAULT_ACCEPT,
    FAULT_PIPE,
    /* Harsh: these may cost a session, a datagram, a reload or an upgrade. */
    FAULT_MEMORY,
    FAULT_SOCKET,
    FAULT_WATCH,
    FAULT_SEND,
    FAULT_COUNT,
};

enum {
    FIRST_HARSH = FAULT_MEMORY,
    WATCHES_MAX = 4096,
};

struct board {
    uint64_t seed;
    _Atomic uint64_t mild_odds; /* one call in this many, or none if 0 */
    _Atomic uint64_t harsh_odds;
    _Atomic uint64_t spared; /* a bit for each fault that is not to strike */
    _Atomic uint64_t processes;
    _Atomic uint64_t struck[FAULT_COUNT];
};

static struct board *board;

static struct watch {
    int epoll_fd;
    struct epoll_event event;
} watches[WATCHES_MAX];

static _Atomic uint64_t random_state;
static uintptr_t program_start, program_end;
static _Thread_local int peeked_fd __attribute__((tls_model("initial-exec"))) = -1;

/* Found at first use, since allocations come before any constructor. */
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic next;                                                                 \
        if (!next)                                                                                 \
            next = dlsym(RTLD_NEXT, #name);                                                        \
        (__typeof__(name) *)next;                                                                  \
    })

#define STRIKES(fault) (is_due(fault, __builtin_return_address(0)) && count(fault))
#define STRIKES_IF(fault, condition)                                                               \
    (is_due(fault, __builtin_return_address(0)) && (condition) && count(fault))

/* The first object is the program. */
static int find_program(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        if (part->p_type == PT_LOAD && (part->p_flags & PF_X)) {
            program_start = object->dlpi_addr + part->p_vaddr;
            program_end = program_start + part->p_memsz;
        }
    }
    return 1;
}

__attribute__((constructor)) static void set_up(void)
{
    const char *path = getenv("ARKNET_CHAOS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (board == MAP_FAILED) {
        perror("chaos library: cannot map ARKNET_CHAOS");
        _exit(EXIT_FAILURE);
    }
    close(fd);
    random_state = board->seed + (board->processes++ << 48);
    dl_iterate_phdr(find_program, NULL);
}

/* SplitMix64. */
static uint64_t draw(uint64_t limit)
{
    uint64_t bits = atomic_fetch_add(&random_state, 0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % limit;
}

static bool is_due(enum fault fault, const void *client)
{
    if ((uintptr_t)client < program_start || (uintptr_t)client >= program_end)
        return false;
    uint64_t odds = (int)fault < FIRST_HARSH ? board->mild_odds : board->harsh_odds;
    return odds > 0 && !(board->spared >> fault & 1) && draw(odds) == 0;
}

static bool count(enum fault fault)
{
    board->struck[fault]++;
    return true;
}

static int fail(int error)
{
    errno = error;
    return -1;
}

static int fail_for_shortage(void)
{
    static const int errors[] = {EMFILE, ENFILE, ENOBUFS, ENOMEM};

    return fail(errors[draw(sizeof errors / sizeof *errors)]);
}

static void *no_memory(void)
{
    errno = ENOMEM;
    return NULL;
}

static bool is_stream(int fd)
{
    int type;

    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
           type == SOCK_STREAM;
}

/*
 * A socket that really was empty or full reports an edge once it no longer is. Modifying its watch
 * makes the kernel look again, and report the same. Returns false if no such edge can be had.
 */
static bool raise_edge(int fd)
{
    if (fd < 0 || fd >= WATCHES_MAX || !(fcntl(fd, F_GETFL) & O_NONBLOCK))
        return false;
    struct watch watch = watches[fd];
    return REAL(epoll_ctl)(watch.epoll_fd, EPOLL_CTL_MOD, fd, &watch.event) == 0;
}

/* Often only a few bytes, to split headers. */
static size_t shorten(size_t size)
{
    return 1 + draw(size > 16 && draw(2) ? 16 : size - 1);
}

/* The C library gives its parameters reserved names, which these definitions cannot repeat. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

void *malloc(size_t size)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(malloc)(size);
}

void *calloc(size_t length, size_t size)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(calloc)(length, size);
}

void *realloc(void *old, size_t size)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(realloc)(old, size);
}

void *reallocarray(void *old, size_t length, size_t size)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(reallocarray)(old, length, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(aligned_alloc)(alignment, size);
}

char *strdup(const char *text)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(strdup)(text);
}

char *strndup(const char *text, size_t size)
{
    return STRIKES(FAULT_MEMORY) ? no_memory() : REAL(strndup)(text, size);
}

int socket(int family, int type, int protocol)
{
    return STRIKES(FAULT_SOCKET) ? fail_for_shortage() : REAL(socket)(family, type, protocol);
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    return STRIKES(FAULT_ACCEPT) ? fail_for_shortage() : REAL(accept4)(fd, address, size, flags);
}

int pipe2(int fds[2], int flags)
{
    /* Only the relay's pipes are non-blocking; an upgrade cannot do without its own. */
    return STRIKES(flags & O_NONBLOCK ? FAULT_PIPE : FAULT_SOCKET) ? fail(EMFILE)
                                                                   : REAL(pipe2)(fds, flags);
}

int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    if (STRIKES_IF(FAULT_WATCH, operation == EPOLL_CTL_ADD))
        return fail(draw(2) ? ENOMEM : ENOSPC);
    if (operation != EPOLL_CTL_DEL && fd >= 0 && fd < WATCHES_MAX)
        watches[fd] = (struct watch){epoll_fd, *event};
    return REAL(epoll_ctl)(epoll_fd, operation, fd, event);
}

int epoll_wait(int epoll_fd, struct epoll_event *events, int capacity, int timeout)
{
    if (STRIKES_IF(FAULT_INTERRUPT, timeout != 0))
        return fail(EINTR);
    return REAL(epoll_wait)(epoll_fd, events, capacity, timeout);
}

ssize_t recv(int fd, void *buffer, size_t size, int flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);

    /* Bytes that a peek has shown cannot be missing afterwards. */
    bool shown = (flags & MSG_PEEK) || fd == peeked_fd;
    peeked_fd = flags & MSG_PEEK ? fd : -1;
    if (STRIKES_IF(FAULT_AGAIN, !shown && raise_edge(fd)))
        return fail(EAGAIN);
    if (STRIKES_IF(FAULT_SHORT, !shown && size > 1 && is_stream(fd) && raise_edge(fd)))
        size = shorten(size);
    return REAL(recv)(fd, buffer, size, flags);
}

ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    if (STRIKES_IF(FAULT_SEND, size > 0))
        return fail(ENOBUFS);
    if (STRIKES_IF(FAULT_AGAIN, size > 0 && raise_edge(fd)))
        return fail(EAGAIN);
    if (STRIKES_IF(FAULT_SHORT, size > 1 && is_stream(fd) && raise_edge(fd)))
        size = shorten(size);
    return REAL(send)(fd, bytes, size, flags);
}

ssize_t splice(int from, loff_t *from_offset, int to, loff_t *to_offset, size_t size,
               unsigned flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    if (STRIKES(FAULT_SEND))
        return fail(ENOMEM);
    if (STRIKES_IF(FAULT_AGAIN, raise_edge(is_stream(from) ? from : to)))
        return fail(EAGAIN);
    if (STRIKES_IF(FAULT_SHORT, size > 1 && raise_edge(is_stream(from) ? from : to)))
        size = shorten(size);
    return REAL(splice)(from, from_offset, to, to_offset, size, flags);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    if (STRIKES_IF(FAULT_AGAIN, raise_edge(fd)))
        return fail(EAGAIN);
    return REAL(recvmsg)(fd, message, flags);
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned length, int flags, struct timespec *timeout)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    if (STRIKES_IF(FAULT_AGAIN, raise_edge(fd)))
        return fail(EAGAIN);
    if (STRIKES_IF(FAULT_SHORT, length > 1 && raise_edge(fd)))
        length = (unsigned)shorten(length);
    return REAL(recvmmsg)(fd, messages, length, flags, timeout);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    return STRIKES(FAULT_SEND) ? fail(ENOBUFS) : REAL(sendmsg)(fd, message, flags);
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned length, int flags)
{
    if (STRIKES(FAULT_INTERRUPT))
        return fail(EINTR);
    if (STRIKES(FAULT_SEND))
        return fail(draw(2) ? ENOBUFS : EAGAIN);
    if (STRIKES_IF(FAULT_SHORT, length > 1))
        length = (unsigned)shorten(length);
    return REAL(sendmmsg)(fd, messages, length, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
