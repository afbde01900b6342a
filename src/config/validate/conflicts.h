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
struct claim {
    bool udp;
    union ip ip;
    const char *path; /* or NULL */
    struct entry *entry;
};

struct sockets {
    struct problems *problems;
    struct entry *entries;
    size_t entry_count;
    struct claim *claims; /* by port, and the wildcard first on each */
    size_t claim_count;
    uint32_t *starts; /* where each port's claims begin */
};

/* Returns whether there is a complete table with anything in it. It needs clearing either way. */
bool sockets_fill(struct sockets *table, struct reader *reader);
void sockets_clear(struct sockets *table);

/* Sockets that compare equal here share a port, and clash unless their hosts differ. */
int sockets_compare_ports(const struct claim *a, const struct claim *b);

/* The socket that would get what is sent to the upstream's port at `offset`, or NULL. */
const struct claim *sockets_find(const struct sockets *table, const struct address *upstream,
                                 unsigned offset, bool udp);

/* Takes incomplete drafts too, so that one run finds every problem. */
void cross_check(struct reader *reader);
