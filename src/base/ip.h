/* An IP address with its port, in the form that the kernel takes. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* AF_UNSPEC means none. AF_UNIX stands for the nameless peer of a unix socket. */
union ip {
    struct sockaddr_in6 v6; /* first, so that {0} clears every byte */
    struct sockaddr_in v4;
    struct sockaddr sa;
};

struct ip_text {
    char text[80];
};

socklen_t ip_length(const union ip *ip);
uint16_t ip_port(const union ip *ip);
void ip_set_port(union ip *ip, uint16_t port);

/* Orders by family and then by address, with the wildcard first. Ports do not count. */
int ip_compare_hosts(const union ip *a, const union ip *b);

bool ip_same_host(const union ip *a, const union ip *b);
bool ip_equal(const union ip *a, const union ip *b);
bool ip_is_wildcard(const union ip *ip);
bool ip_is_loopback(const union ip *ip);

/* Multicast, or the IPv4 broadcast address. */
bool ip_is_group(const union ip *ip);

/* Whether a socket bound to `bound` receives what is sent to `target`, if that is this machine. */
bool ip_covers(const union ip *bound, const union ip *target);

/* Turns ::ffff:a.b.c.d into a.b.c.d, so that a host has one form. */
void ip_unmap(union ip *ip);

/* "127.0.0.1:80", "[::1]:80", "unix", or "-" for none. */
struct ip_text ip_format(const union ip *ip);

struct ip_list {
    union ip *addresses;
    size_t count;
};

/* The one family of all its addresses, or AF_UNSPEC if it has both or none. */
int ip_list_family(const struct ip_list *list);
