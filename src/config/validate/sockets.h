/* Every socket that a configuration would bind, sorted so that a range of ports is one run. */
#pragma once

#include "config/reader/reader.h"

#include "base/macros.h"

/* One address of one endpoint's `listen`. */
struct entry {
    const struct draft *draft;
    const struct address *address;
    unsigned line;
    char *path; /* from sockets_real_path, or systemd:FDNAME */
    bool clash_reported;
};

/* One socket that an entry binds. */
struct bound_socket {
    bool udp;
    union ip ip;      /* zeroed if there is a path */
    const char *path; /* or NULL */
    struct entry *entry;
};

struct socket_table {
    struct errors *errors;
    struct entry *entries;
    size_t entry_count;
    struct bound_socket *sockets; /* by protocol, host or path, port and entry */
    size_t socket_count;
};

/* Indexes in `sockets`, from `first` to just before `end`. */
struct socket_run {
    size_t first;
    size_t end;
};

/* Returns whether there is a complete table with anything in it. It needs clearing either way. */
bool sockets_fill(struct socket_table *table, struct reader *reader);
void sockets_clear(struct socket_table *table);

/* Gives /var/run/a and /run/a one form. Returns a string to free, or NULL when out of memory. */
char *sockets_real_path(struct errors *errors, const char *path);

/* Those with the protocol and the host or path of `wanted`, on `port_count` ports from its own. */
struct socket_run sockets_find(const struct socket_table *table, const struct bound_socket *wanted,
                               unsigned port_count);

/* The same, with the wildcard of its family in place of the host. */
struct socket_run sockets_find_wildcard(const struct socket_table *table,
                                        const struct bound_socket *wanted, unsigned port_count);
