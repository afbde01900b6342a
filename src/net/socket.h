/* Socket calls. Those that open one return it, non-blocking, or a negative errno. */
#pragma once

#include "base/ip.h"

#include <net/if.h>
#include <sys/types.h>

#define BUFFER_REMEDY "raise net.core.rmem_max and net.core.wmem_max to 4194304, and restart"

/* Which file a unix listener made, so that a successor's file at the same path is left alone. */
struct socket_file {
    char *path;
    dev_t device;
    ino_t inode;
};

/* Where an outgoing socket sends from. */
struct socket_source {
    union ip address;         /* without a port; it may be a wildcard */
    char interface[IFNAMSIZ]; /* or empty */
    bool is_foreign;          /* the address is a client's */
};

struct listen_options {
    bool reuseport;
    bool freebind;
};

/* `type` is SOCK_STREAM or SOCK_DGRAM. An IPv6 socket takes IPv6 only. */
int socket_listen(const union ip *address, int type, struct listen_options options);

/*
 * Replaces a socket file that nobody listens on; any other file is -EADDRINUSE. A private file is
 * for our user and group only, whatever the umask.
 */
int socket_listen_unix(const char *path, bool is_private, struct socket_file *file);

/* Sets up another process's listening socket like ours. Returns its type, or a negative errno. */
int socket_adopt_listener(int fd, union ip *address);

/*
 * A socket that sends from the port of a UDP listener, with a send buffer of its own, and receives
 * nothing. Each datagram must name its source address. `listening` is the listener's.
 */
int socket_open_twin(int listener, int family, union ip *listening);

/* Whether the kernel has given a UDP socket less to receive into than it asked for. */
bool socket_has_small_buffer(int fd);

bool socket_is_dual_stack(int fd);

/* Sets or clears SO_REUSEPORT on a socket that is bound already. */
void socket_share_port(int fd, bool shared);

/* Names the file of a socket that another process bound, and will not remove it. 0 or -ENOMEM. */
int socket_file_borrow(int fd, struct socket_file *file);

/* From now on socket_file_remove leaves the file. */
static inline void socket_file_disown(struct socket_file *file)
{
    file->inode = 0;
}

bool socket_file_is_in_place(const struct socket_file *file);

/* Unlinks the file if it is still the same one, and frees the path. Takes a zeroed one too. */
void socket_file_remove(struct socket_file *file);

/* A stream resets on close, and a UDP socket queues ICMP messages for failure_take_icmp. */
int socket_open_outgoing(const struct socket_source *source, int type);

/* What such a socket sends from by now. -ENODEV means that its interface has been deleted. */
int socket_get_source(int fd, struct socket_source *source);

/* For a socket that is bound to none. An empty name does nothing. Returns 0 or a negative errno. */
int socket_bind_interface(int fd, const char *interface);

/* Whether the kernel refuses this process sockets with a foreign source. */
bool socket_forbids_foreign_sources(void);

/* Before connecting: the last packet of the handshake waits to go with the first bytes. */
void socket_delay_ack(int fd);

/* From now on each datagram comes with its DSCP and ECN bits. */
void socket_report_tos(int fd);

/* From now on each datagram comes with the port that it came to, and with no count of overflows. */
void socket_report_port(int fd, int family);

/* -EAGAIN means that the backlog is full, and no event will say when it has room. */
int socket_connect_unix(const char *path);

/* Done for listeners. An accepted TCP socket inherits it; a unix one does not. */
void socket_tune_stream(int fd, int family);

/* The part of that which socket_connect leaves out, since most connections end too soon for it. */
void socket_keep_alive(int fd);

/*
 * Frees its port, and a UDP socket's interface. The next connect picks another port. Returns
 * whether it did.
 */
bool socket_disconnect(int fd);

/* Drops the datagrams that wait. */
void socket_discard(int fd);

/*
 * Whether closing a TCP socket sends a reset and drops what is unsent. The death of the process
 * closes it too, so this stays on until a stream is known to be whole. Accepted sockets inherit it.
 */
void socket_reset_on_close(int fd, bool reset);

/* Takes the pending error, as a negative errno, or returns 0. */
int socket_take_error(int fd);

/* AF_UNSPEC on failure. */
union ip socket_local_address(int fd);

/*
 * Makes the whole process do without UDP_GRO and UDP_SEGMENT, as most programs do. It is for the
 * load generator, which calls it before it has a socket or a thread.
 */
void socket_forgo_coalescing(void);
bool socket_coalesces_datagrams(void);
