/* Checks across endpoints: repeated names, clashing listeners and forwarding loops. */
#pragma once

#include "config/reader.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* One address of one endpoint's `listen`. */
struct entry {
    const struct draft *draft;
    const struct address *address;
    unsigned line;
    char *path; /* of a unix socket, with links in its directory followed; or systemd:FDNAME */
    bool clash_reported;
};

/* One socket that an entry binds. */
struct bound_socket {
    bool udp;
    union ip ip;
    const char *path; /* or NULL */
    struct entry *entry;
};

struct socket_table {
    struct errors *errors;
    struct entry *entries;
    size_t entry_count;
    struct bound_socket *sockets; /* by port, and the wildcard first on each */
    size_t socket_count;
    uint32_t *starts; /* where each port's sockets begin */
};

/* Returns whether there is a complete table with anything in it. It needs clearing either way. */
bool sockets_fill(struct socket_table *table, struct reader *reader);
void sockets_clear(struct socket_table *table);

/* Sockets that compare equal here share a port, and clash unless their hosts differ. */
int sockets_compare_ports(const struct bound_socket *a, const struct bound_socket *b);

/* The socket that would get what is sent to the upstream's port at `offset`, or NULL. */
const struct bound_socket *sockets_find(const struct socket_table *table,
                                        const struct address *upstream, unsigned offset, bool udp);

/* Takes incomplete drafts too, so that one run finds every error. */
void validate_conflicts(struct reader *reader);
