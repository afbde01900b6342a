#include "config/sections/nameservers.h"

#include "config/schema.h"
#include "config/value.h"

#include <errno.h>
#include <stdlib.h>

#define WANTED "an IP address with or without a port, as in \"127.0.0.1\" or \"[::1]:5353\""

enum {
    DNS_PORT = 53
};

/* Returns whether `text` is one IP address, or notes that memory ran out. */
static bool parse(struct reader *reader, const char *text, union ip *ip)
{
    struct address address;
    const char *why;

    if (address_parse_host(text, ip, &why) == 0) {
        ip_set_port(ip, DNS_PORT);
        return true;
    }
    int error = address_parse(text, &address, &why);
    if (error) {
        reader->problems.out_of_memory |= error == -ENOMEM;
        return false;
    }
    bool right = address.kind == ADDRESS_IP && address.port_count == 1;
    *ip = address.ip;
    address_clear(&address);
    return right;
}

static bool read_server(struct reader *reader, const config_setting_t *setting, union ip *ip)
{
    const char *text = config_setting_get_string(setting);

    if (!text || !parse(reader, text, ip))
        return value_mismatch(reader, setting, WANTED);
    if (ip_is_wildcard(ip) || ip_is_group(ip))
        return value_mismatch(reader, setting, "the address of one host, as in \"127.0.0.1\"");
    if (ip->sa.sa_family == AF_INET6 && ip->v6.sin6_scope_id != 0)
        return value_mismatch(reader, setting, "an address that is not link-local");
    return true;
}

bool nameservers_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    struct config *config = field;
    unsigned count = value_length(setting);

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, "an address, or remove the key for the system's");
    if (count > BOUND_NAMESERVERS) {
        reader_report(reader, setting, "too many; use at most %d", BOUND_NAMESERVERS);
        return false;
    }
    config->nameservers = problems_allocated(&reader->problems, calloc(count, sizeof(union ip)));
    for (unsigned i = 0; i < count && !problems_full(&reader->problems); i++) {
        if (read_server(reader, value_element(setting, i),
                        &config->nameservers[config->nameserver_count]))
            config->nameserver_count++;
    }
    return config->nameserver_count == count;
}
