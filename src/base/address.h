/* An address as operators write it. */
#pragma once

#include "base/ip.h"

enum address_kind {
    ADDRESS_IP,      /* 127.0.0.1:80, [::1]:80 */
    ADDRESS_ANY,     /* *:80, both families */
    ADDRESS_NAME,    /* db.example:80 */
    ADDRESS_UNIX,    /* unix:/path */
    ADDRESS_SYSTEMD, /* systemd:FDNAME */
};

struct address {
    enum address_kind kind;
    union ip ip;         /* ADDRESS_IP only; its port is `port` */
    uint16_t port;       /* the first of the range; 0 for unix and systemd */
    uint16_t port_count; /* 1 unless a range was given */
    char *name;          /* the host name, socket path or FDNAME, else NULL; owned */
    char *text;          /* the whole address, for messages; owned */
};

/* Returns 0, -ENOMEM, or -EINVAL with a static "what is wrong; what would be right" in `why`. */
int address_parse(const char *text, struct address *address, const char **why);

/* Returns 0 or -ENOMEM. Clear the copy either way. */
int address_copy(const struct address *address, struct address *copy);

/* Frees what the address owns. Takes a zeroed one too. */
void address_clear(struct address *address);

/* An IP address with no port: 127.0.0.1, ::1 or [::1]. Returns 0, or -EINVAL with `why`. */
int address_parse_host(const char *text, union ip *ip, const char **why);
