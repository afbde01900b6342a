/*
 * One address and protocol that we listen on: a socket, or with reuseport one for each session
 * lane. Lane 0 opens and closes it, outside the `apply` pass, and says what it wants of it.
 */
#pragma once

#include "net/socket.h"
#include "server/listener.h"

/* What tells one binding from another, and what cannot change while it is open. */
struct bind_spec {
    enum protocol protocol;
    union ip address; /* AF_UNIX for a file */
    const char *path; /* of the file */
    bool reuseport;
    bool freebind;   /* for the sockets that are bound from now on, so it may change */
    bool is_private; /* only our user and group may open the file */
};

struct binding {
    struct list link;
    struct bind_spec spec;
    struct socket_file file;
    char *inherited_as; /* the name under which the service manager passed it, or NULL */

    bool fresh;                      /* opened by the rebind that is under way */
    struct listener_target proposed; /* holds no reference */
    struct listener_target wanted;

    struct listener *standby; /* lane 0's, on the socket of the only listener; or NULL */
    unsigned room;            /* for listeners, if it was inherited */
    unsigned listener_count;
    struct listener listeners[];
};

/*
 * Binds on `owner`, or on a lane of its own choice if that is NULL. With `beside`, it may overlap
 * bindings that binding_share has opened up. Returns 0 or a negative errno.
 */
int binding_open(struct server *server, const struct bind_spec *spec, struct lane_state *owner,
                 bool beside, struct binding **binding);

/* Sockets that another process has bound to one address. */
struct inherited_sockets {
    const int *fds;
    unsigned count;
    const char *name; /* under which the service manager passed it, or empty */
    bool reuseport;
    bool is_private;
    dev_t device; /* of a file that is ours to remove, or 0 */
    ino_t inode;
};

/* Returns 0 or a negative errno. A lone socket is then left to the caller. */
int binding_inherit(struct server *server, const struct inherited_sockets *inherited,
                    struct binding **binding);

/* Gives an inherited TCP group a socket on each lane. They take clients from this moment. */
void binding_grow(struct binding *binding);

void binding_share(const struct binding *binding, bool shared);

/* A group closes as one: the kernel would send its UDP clients elsewhere if a member left. */
bool binding_is_retired(const struct binding *binding);

/* When it is retired, or was never applied. */
void binding_close(struct binding *binding);
