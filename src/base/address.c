#include "base/address.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LABEL_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"

enum {
    HOST_BYTES_MAX = 254,
    LABEL_BYTES_MAX = 63,
    FDNAME_BYTES_MAX = 255
};

/* Each parser here returns NULL, or what is wrong. */

static const char bad_ipv4[] =
    "not an IPv4 address; write four numbers from 0 to 255 with no leading zeros, as in 127.0.0.1";
static const char bad_ipv6[] = "not an IPv6 address; write it as in [::1]";
static const char no_port[] = "the port is missing; write it as in 127.0.0.1:80 or [::1]:80";
static const char no_host[] =
    "the host is missing; write it as in 127.0.0.1:80, or *:80 to listen on every address";

static bool is_number(const char *text)
{
    return *text && text[strspn(text, DIGITS)] == '\0';
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static const char *parse_zone(const char *zone, uint32_t *index)
{
    unsigned long number = is_number(zone) ? strtoul(zone, NULL, 10) : if_nametoindex(zone);

    if (number == 0 || number > INT32_MAX)
        return "no such network interface; put an interface's name or number after the %";
    *index = (uint32_t)number;
    return NULL;
}

static const char *parse_ipv6(const char *text, size_t length, union ip *ip)
{
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE] = "";

    if (length >= sizeof host)
        return bad_ipv6;
    memcpy(host, text, length);
    char *zone = strchr(host, '%');
    if (zone)
        *zone++ = '\0';
    if (inet_pton(AF_INET6, host, &ip->v6.sin6_addr) != 1)
        return bad_ipv6;
    ip->v6.sin6_family = AF_INET6;

    if (IN6_IS_ADDR_LINKLOCAL(&ip->v6.sin6_addr))
        return zone ? parse_zone(zone, &ip->v6.sin6_scope_id)
                    : "a link-local address needs its interface; write it as in [fe80::1%eth0]";
    if (zone)
        return "only a link-local address takes an interface; remove the % and what follows it";
    ip_unmap(ip);
    return NULL;
}

static const char *parse_ipv4(const char *text, union ip *ip)
{
    if (inet_pton(AF_INET, text, &ip->v4.sin_addr) != 1)
        return bad_ipv4;
    ip->v4.sin_family = AF_INET;
    return NULL;
}

static const char *check_name(const char *host)
{
    for (const char *label = host;;) {
        size_t length = strspn(label, LABEL_CHARACTERS);
        const char *end = label + length;

        if (length == 0 || length > LABEL_BYTES_MAX || label[0] == '-' || end[-1] == '-' ||
            (*end != '.' && *end != '\0'))
            return "not an IP address or a host name; write it as in 127.0.0.1:80 or [::1]:80";
        /* Resolvers would read 127.1, 010.0.0.1 and 0x7f000001 as addresses. */
        if (end[0] == '\0' || end[1] == '\0')
            return strspn(label, DIGITS) == length || after_prefix(label, "0x") ? bad_ipv4 : NULL;
        label = end + 1;
    }
}

static const char *parse_host(const char *text, size_t length, struct address *address)
{
    char host[HOST_BYTES_MAX + 1] = "";

    if (length == 0)
        return no_host;
    if (length > HOST_BYTES_MAX)
        return "the host name is too long; a name has at most 253 characters";
    memcpy(host, text, length);
    if (strcmp(host, "*") == 0) {
        address->kind = ADDRESS_ANY;
        return NULL;
    }
    if (!parse_ipv4(host, &address->ip))
        return NULL;
    address->kind = ADDRESS_NAME;
    return check_name(host);
}

static const char *parse_ports(const char *text, struct address *address)
{
    size_t digits = strspn(text, DIGITS);
    const char *last_text = text[digits] == '-' ? text + digits + 1 : text;

    if (*text == '\0')
        return no_port;
    if (digits == 0 || !is_number(last_text))
        return "the port is not a number; write it as in 80, or 27000-27015 for a range";

    unsigned long first = strtoul(text, NULL, 10);
    unsigned long last = strtoul(last_text, NULL, 10);
    if (first == 0 || first > UINT16_MAX || last > UINT16_MAX)
        return "the port is out of range; use 1 to 65535";
    if (last < first)
        return "the port range runs backwards; put the lower port first";
    address->port = (uint16_t)first;
    address->port_count = (uint16_t)(last - first + 1);
    if (address->kind == ADDRESS_IP)
        ip_set_port(&address->ip, address->port);
    return NULL;
}

static const char *parse_network(const char *text, struct address *address)
{
    const char *colon = strchr(text, ':');
    const char *why;

    if (strstr(text, "://"))
        return "this is a URL; write only the host and port, as in 127.0.0.1:80";
    if (text[0] == '/' || after_prefix(text, "./"))
        return "this is a path; write a socket's path as in unix:/run/app.sock";
    if (strchr(text, ','))
        return "an address cannot hold a comma; give each address on its own";
    if (strchr(text, ' '))
        return "an address cannot hold a space; write it as in 127.0.0.1:80";

    if (text[0] == '[') {
        const char *close = strchr(text, ']');
        if (!close)
            return "the [ is not closed; write it as in [::1]:80";
        colon = close + 1;
        why = *colon == ':' ? parse_ipv6(text + 1, (size_t)(close - text - 1), &address->ip)
                            : no_port;
    } else if (!colon) {
        return is_number(text) ? no_host : no_port;
    } else if (strchr(colon + 1, ':')) {
        return "too many colons; put an IPv6 address in brackets, as in [::1]:80";
    } else {
        why = parse_host(text, (size_t)(colon - text), address);
    }
    return why ? why : parse_ports(colon + 1, address);
}

static const char *check_path(const char *path)
{
    if (*path == '\0' || path[strlen(path) - 1] == '/')
        return "the socket's file name is missing; write it as in unix:/run/app.sock";
    if (*path == ' ' || path[strlen(path) - 1] == ' ')
        return "the path starts or ends with a space; remove the space";
    if (*path == '@')
        return "abstract sockets are not supported; give a path, as in unix:/run/app.sock";
    if (*path == '~')
        return "~ is not expanded; write the whole path";
    return NULL;
}

static const char *check_fdname(const char *name)
{
    if (*name == '\0' || strlen(name) > FDNAME_BYTES_MAX || strchr(name, ':'))
        return "not a descriptor's name; put the socket unit's FileDescriptorName after systemd:";
    return NULL;
}

int address_parse(const char *text, struct address *address, const char **why)
{
    struct address parsed = {.kind = ADDRESS_IP, .port_count = 1};
    const char *path = after_prefix(text, "unix:");
    const char *fdname = after_prefix(text, "systemd:");
    const char *name = path ? path : fdname;

    if (*text == '\0') {
        *why = "the address is empty; write it as in 127.0.0.1:80";
    } else if (!text_is_plain(text)) {
        *why = "the address holds a control character or invalid UTF-8; remove it";
    } else if (name) {
        parsed.kind = path ? ADDRESS_UNIX : ADDRESS_SYSTEMD;
        *why = path ? check_path(path) : check_fdname(fdname);
    } else {
        *why = parse_network(text, &parsed);
    }
    if (*why)
        return -EINVAL;

    bool named = name || parsed.kind == ADDRESS_NAME;
    if (named)
        parsed.name = name ? strdup(name) : strndup(text, strcspn(text, ":"));
    parsed.text = strdup(text);
    if (!parsed.text || (named && !parsed.name)) {
        address_clear(&parsed);
        return -ENOMEM;
    }
    *address = parsed;
    return 0;
}

int address_copy(const struct address *address, struct address *copy)
{
    *copy = *address;
    copy->name = address->name ? strdup(address->name) : NULL;
    copy->text = strdup(address->text);
    return copy->text && (copy->name || !address->name) ? 0 : -ENOMEM;
}

void address_clear(struct address *address)
{
    free(address->name);
    free(address->text);
    *address = (struct address){0};
}

int address_parse_host(const char *text, union ip *ip, const char **why)
{
    union ip parsed = {0};
    size_t length = strlen(text);
    const char *colon = strchr(text, ':');

    if (text[0] == '[' && text[length - 1] == ']')
        *why = parse_ipv6(text + 1, length - 2, &parsed);
    else if (!colon)
        *why = parse_ipv4(text, &parsed);
    else if (strstr(text, "]:") || !strchr(colon + 1, ':'))
        *why = "this address takes no port; write it as in 127.0.0.1 or ::1";
    else
        *why = parse_ipv6(text, length, &parsed);
    if (*why)
        return -EINVAL;
    *ip = parsed;
    return 0;
}
