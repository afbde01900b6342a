/* How this machine resolves names: resolv.conf as glibc reads it, and nsswitch.conf. */
#pragma once

#include "base/ip.h"

enum {
    DNS_SERVERS_MAX = 8,
    DNS_SEARCH_BYTES = 2048,
    DNS_NAME_BYTES = 512, /* more than any valid name, so that one cut short is invalid too */
};

struct dns_servers {
    union ip addresses[DNS_SERVERS_MAX];
    unsigned count;
};

struct dns_settings {
    struct dns_servers servers;
    unsigned timeout_ms; /* for one attempt at one server */
    unsigned attempts;
    unsigned ndots;
    unsigned long options; /* RES_ROTATE and the like, of <resolv.h> */

    bool hosts_first;
    bool uses_dns;
    bool hosts_last;

    unsigned search_count;
    char search[DNS_SEARCH_BYTES]; /* one string after another */
};

/*
 * Any `servers` take the place of the system's, and are asked even if nsswitch.conf leaves the DNS
 * out. Returns 0 or a negative errno.
 */
int dns_settings_read(struct dns_settings *settings, const struct dns_servers *servers);

bool dns_settings_equal(const struct dns_settings *a, const struct dns_settings *b);

/*
 * A name is tried as it is and in each search domain, one step after another, starting at step 0.
 * Writes the absolute name of a step.
 */
void dns_search_name(const struct dns_settings *settings, const char *name, unsigned step,
                     char absolute[DNS_NAME_BYTES]);

/* Moves on from a step that gave no address. Returns false after the last. */
bool dns_search_advance(const struct dns_settings *settings, const char *name, unsigned *step,
                        bool had_reply);
