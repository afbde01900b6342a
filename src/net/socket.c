#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    KEEPALIVE_AFTER_S = 60,
    DATAGRAM_BUFFER_BYTES = 4 << 20, /* a ceiling, not an allocation; the kernel may lower it */
    PRIVATE_FILE_MODE = 0660,
    DISCARDS_MAX = 16384, /* more than a buffer holds; a flood cannot keep us at it */
};

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int get_option(int fd, int level, int name)
{
    int value;
    socklen_t size = sizeof value;

    return getsockopt(fd, level, name, &value, &size) < 0 ? -errno : value;
}

static int close_with_errno(int fd)
{
    int error = -errno;

    close(fd);
    return error;
}

static void tune_for_relaying(int fd, int family)
{
    /* Otherwise the kernel takes an urgent byte out of the stream. */
    set_option(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    if (family != AF_UNIX)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

void socket_keep_alive(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_AFTER_S);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_tune_stream(int fd, int family)
{
    tune_for_relaying(fd, family);
    if (family != AF_UNIX && get_option(fd, SOL_SOCKET, SO_KEEPALIVE) == 0)
        socket_keep_alive(fd);
}

static bool coalesces_datagrams = true;

void socket_forgo_coalescing(void)
{
    coalesces_datagrams = false;
}

bool socket_coalesces_datagrams(void)
{
    return coalesces_datagrams;
}

/* Where UDP_GRO is refused, datagrams simply arrive one by one. */
static void tune_datagram(int fd)
{
    set_option(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
    set_option(fd, IPPROTO_UDP, UDP_GRO, coalesces_datagrams);
}

static int open_tuned(int family, int type)
{
    int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (type == SOCK_DGRAM) {
        set_option(fd, SOL_SOCKET, SO_RCVBUF, DATAGRAM_BUFFER_BYTES);
        set_option(fd, SOL_SOCKET, SO_SNDBUF, DATAGRAM_BUFFER_BYTES);
        tune_datagram(fd);
    } else {
        tune_for_relaying(fd, family);
    }
    return fd;
}

/* Only a wildcard socket has to be told which of its addresses was asked. */
static int ask_for_destinations(int fd, const union ip *address)
{
    if (!ip_is_wildcard(address))
        return 0;
    if (address->sa.sa_family == AF_INET)
        return set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
    /* Otherwise no reply could leave from a prefix that is only routed to this machine. */
    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
    return set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
}

int socket_listen(const union ip *address, int type, struct listen_options options)
{
    int fd = open_tuned(address->sa.sa_family, type);
    if (fd < 0)
        return fd;

    bool stream = type == SOCK_STREAM;
    if (stream)
        socket_keep_alive(fd);
    /* On UDP, SO_REUSEADDR would let a second daemon bind the same port unnoticed. */
    if ((stream ? set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)
                : ask_for_destinations(fd, address)) ||
        (options.reuseport && set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) ||
        (options.freebind && set_option(fd, IPPROTO_IP, IP_FREEBIND, 1)) ||
        (address->sa.sa_family == AF_INET6 && set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
        bind(fd, &address->sa, ip_length(address)) || (stream && listen(fd, INT_MAX)))
        return close_with_errno(fd);
    return fd;
}

/* A socket unit can give more than we may, and setting it would take that away. */
static void raise_buffer(int fd, int name)
{
    int own = open_tuned(AF_INET, SOCK_DGRAM);

    if (own < 0)
        return;
    if (get_option(fd, SOL_SOCKET, name) < get_option(own, SOL_SOCKET, name))
        set_option(fd, SOL_SOCKET, name, DATAGRAM_BUFFER_BYTES);
    close(own);
}

int socket_adopt_listener(int fd, union ip *address)
{
    int type = get_option(fd, SOL_SOCKET, SO_TYPE);
    union ip bound = socket_local_address(fd);
    int family = bound.sa.sa_family;
    bool is_ip = family == AF_INET || family == AF_INET6;

    if (type == SOCK_DGRAM && is_ip) {
        raise_buffer(fd, SO_RCVBUF);
        raise_buffer(fd, SO_SNDBUF);
        tune_datagram(fd);
        ask_for_destinations(fd, &bound);
        /* It may be dual-stack, and only this tells an IPv4 broadcast from the rest. */
        if (ip_is_wildcard(&bound))
            set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
    } else if (type == SOCK_STREAM && (is_ip || family == AF_UNIX) &&
               get_option(fd, SOL_SOCKET, SO_ACCEPTCONN) == 1) {
        socket_tune_stream(fd, family);
    } else {
        return -ESOCKTNOSUPPORT;
    }
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return -errno;
    *address = bound;
    return type;
}

int socket_open_twin(int listener, int family, union ip *listening)
{
    /* Nobody may join these groups, so nothing can arrive at them. */
    union ip nowhere = {.v6 = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xff, 0x0e}}};
    int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (family == AF_INET)
        nowhere = (union ip){.v4 = {AF_INET, .sin_addr.s_addr = htonl(INADDR_UNSPEC_GROUP)}};
    *listening = socket_local_address(listener);
    ip_set_port(&nowhere, ip_port(listening));
    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    /* This is for the other sockets of the listener's group. It joins none, by its address. */
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);

    int was_shared = get_option(listener, SOL_SOCKET, SO_REUSEADDR);
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(fd, &nowhere.sa, ip_length(&nowhere)) < 0)
        fd = close_with_errno(fd);
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, was_shared > 0);
    return fd;
}

bool socket_has_small_buffer(int fd)
{
    /* The kernel reports twice what it has granted. */
    return get_option(fd, SOL_SOCKET, SO_RCVBUF) / 2 < DATAGRAM_BUFFER_BYTES;
}

bool socket_is_dual_stack(int fd)
{
    return get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY) == 0;
}

void socket_share_port(int fd, bool shared)
{
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared);
}

int socket_bind_interface(int fd, const char *interface)
{
    socklen_t size = (socklen_t)strlen(interface);

    return size > 0 && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, size) < 0 ? -errno
                                                                                        : 0;
}

int socket_open_outgoing(const struct socket_source *source, int type)
{
    const union ip *address = &source->address;
    int family = address->sa.sa_family;
    int fd = open_tuned(family, type);

    if (fd < 0)
        return fd;
    if (type == SOCK_STREAM)
        socket_reset_on_close(fd, true);
    else
        set_option(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   family == AF_INET ? IP_RECVERR : IPV6_RECVERR, 1);
    /* The interface comes first, since an address of a VRF can be bound only within the VRF. */
    if (socket_bind_interface(fd, source->interface) ||
        (source->is_foreign && set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1)))
        return close_with_errno(fd);
    if (ip_is_wildcard(address))
        return fd;
    /* Choosing the port at connect time lets different upstreams share it. */
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return bind(fd, &address->sa, ip_length(address)) < 0 ? close_with_errno(fd) : fd;
}

int socket_get_source(int fd, struct socket_source *source)
{
    socklen_t size = sizeof source->interface;

    *source = (struct socket_source){.address = socket_local_address(fd),
                                     .is_foreign = get_option(fd, IPPROTO_IP, IP_TRANSPARENT) > 0};
    ip_set_port(&source->address, 0);
    return getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, source->interface, &size) < 0 ? -errno : 0;
}

bool socket_forbids_foreign_sources(void)
{
    struct socket_source source = {.address.v4.sin_family = AF_INET, .is_foreign = true};
    int fd = socket_open_outgoing(&source, SOCK_DGRAM);

    if (fd >= 0)
        close(fd);
    return fd == -EPERM;
}

void socket_delay_ack(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_QUICKACK, 0);
}

/* An IPv6 socket may carry IPv4 as well. */
void socket_report_tos(int fd)
{
    set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
    set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
}

void socket_report_port(int fd, int family)
{
    set_option(fd, SOL_SOCKET, SO_RXQ_OVFL, 0);
    set_option(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
               family == AF_INET ? IP_RECVORIGDSTADDR : IPV6_RECVORIGDSTADDR, 1);
}

static int open_unix(const char *path, struct sockaddr_un *address)
{
    size_t size = strlen(path) + 1;

    if (size > sizeof address->sun_path)
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, size);
    return open_tuned(AF_UNIX, SOCK_STREAM);
}

int socket_connect_unix(const char *path)
{
    struct sockaddr_un address;
    int fd = open_unix(path, &address);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return close_with_errno(fd);
    return fd;
}

static void remove_if_stale(const char *path)
{
    struct stat status;

    if (lstat(path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return;
    int probe = socket_connect_unix(path);
    if (probe >= 0)
        close(probe);
    else if (probe == -ECONNREFUSED)
        unlink(path);
}

int socket_listen_unix(const char *path, bool is_private, struct socket_file *file)
{
    struct sockaddr_un address;
    struct stat status;

    remove_if_stale(path);
    int fd = open_unix(path, &address);
    if (fd < 0)
        return fd;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        (is_private && chmod(path, PRIVATE_FILE_MODE) < 0) || listen(fd, INT_MAX) < 0 ||
        lstat(path, &status) < 0)
        return close_with_errno(fd);
    char *copy = strdup(path);
    if (!copy)
        return close_with_errno(fd);
    *file = (struct socket_file){.path = copy, .device = status.st_dev, .inode = status.st_ino};
    return fd;
}

int socket_file_borrow(int fd, struct socket_file *file)
{
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address;

    getsockname(fd, (struct sockaddr *)&address, &size);
    *file = (struct socket_file){.path = strndup(address.sun_path, sizeof address.sun_path)};
    return file->path ? 0 : -ENOMEM;
}

bool socket_file_is_in_place(const struct socket_file *file)
{
    struct stat status;

    return file->path && lstat(file->path, &status) == 0 && status.st_dev == file->device &&
           status.st_ino == file->inode;
}

void socket_file_remove(struct socket_file *file)
{
    if (socket_file_is_in_place(file))
        unlink(file->path);
    free(file->path);
    file->path = NULL;
}

bool socket_disconnect(int fd)
{
    return connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) == 0;
}

void socket_discard(int fd)
{
    for (int i = 0; i < DISCARDS_MAX && recv(fd, NULL, 0, 0) >= 0; i++)
        continue;
}

void socket_reset_on_close(int fd, bool reset)
{
    struct linger linger = {.l_onoff = reset, .l_linger = 0};

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

int socket_take_error(int fd)
{
    int error = 0;
    socklen_t size = sizeof error;

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0 ? -errno : -error;
}

union ip socket_local_address(int fd)
{
    union ip address = {0};
    socklen_t size = sizeof address;

    getsockname(fd, &address.sa, &size);
    ip_unmap(&address);
    return address.sa.sa_family == AF_UNIX ? (union ip){.sa.sa_family = AF_UNIX} : address;
}
