/* The socket through which a UDP session reaches its upstream, and what that tells of its health.
 */
#pragma once

#include "session/udp/session.h"

/* How a session gets its socket. */
struct udp_connect {
    struct upstream_group *group;
    uint16_t port_offset;
    struct tried *tried;
    watch_ready *ready;
    struct socket_kind *reusable; /* for a socket from the pool; gets its kind. Or NULL. */
    const union ip *address;      /* of the chosen upstream, in place of its own order. Or NULL. */
};

/*
 * Connects to the chosen upstream, or else to the next that it can. Returns CLOSE_FINISHED when the
 * session has its socket, and otherwise why it must end.
 */
enum close_reason upstream_socket_connect(struct udp_session *udp, const struct udp_connect *how);

/* For a socket of another process. */
void upstream_socket_adopt(struct udp_session *udp, int fd);

/* Takes a session that has none. With `reusable`, the socket goes to the lane's pool. */
void upstream_socket_close(struct udp_session *udp, const struct socket_kind *reusable);

/* After EPOLLERR: notes what ICMP has said, and returns it. */
struct failure upstream_socket_take_icmp(struct udp_session *udp);

/* As udp_rx_receive. A reply shows that the upstream is up. */
int upstream_socket_receive(struct udp_session *udp, const struct udp_message **messages);

/* Whether the address that it sends to is still thought to work. */
bool upstream_socket_is_up(struct udp_session *udp);

/* Logs, within the rate limit, that the kernel had no room for datagrams to or from the address. */
void udp_log_overflow(int fd, const union ip *address);
