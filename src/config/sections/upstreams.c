#include "config/sections/upstreams.h"

#include "config/name_map.h"
#include "config/schema.h"
#include "config/sections/keys.h"
#include "config/value.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *refuse_upstream(const struct address *address)
{
    if (address->kind == ADDRESS_SYSTEMD)
        return "systemd: is for listening; give a host and port, or unix:/path";
    if (address->kind == ADDRESS_ANY || ip_is_wildcard(&address->ip))
        return "a wildcard is for listening; give the address of one host, as in 127.0.0.1:80";
    return ip_is_group(&address->ip) ? VALUE_NOT_UNICAST : NULL;
}

/* As in _service._protocol.example. */
static bool looks_like_srv(const char *text)
{
    const char *dot = strchr(text, '.');

    return text[0] == '_' && dot && dot[1] == '_';
}

#define SRV_HINT                                                                                   \
    "\"%.200s\" looks like the name of SRV records; to use those, write { srv = \"%.*s\"; }"

bool forward_read_address(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct upstream_config *upstream = field;
    const char *text = config_setting_get_string(setting);
    bool hints = text && looks_like_srv(text);

    (void)key;
    upstream->line = config_setting_source_line(setting);
    if (hints && !strchr(text, ':')) {
        reader_report(reader, setting, SRV_HINT, text, NAME_MAP_NAME_BYTES, text);
        return false;
    }
    if (!value_address_unless(reader, setting, refuse_upstream, &upstream->address))
        return false;
    if (hints)
        reader_warn(reader, setting, SRV_HINT, text, (int)strcspn(text, ":"), text);
    return true;
}

#define SRV_WANTED "a name with no port, as in \"_pg._tcp.example.com\""

bool forward_read_srv(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    struct upstream_config *upstream = field;
    const char *text = value_string(reader, setting, SRV_WANTED);

    (void)key;
    if (!text)
        return false;
    if (value_refuse_server_name(text)) {
        reader_report(reader, setting, "\"%.200s\": not a name in the DNS; write " SRV_WANTED,
                      text);
        return false;
    }
    upstream->line = config_setting_source_line(setting);
    upstream->is_srv = true;
    upstream->address = (struct address){
        .kind = ADDRESS_NAME, .port_count = 1, .name = strdup(text), .text = strdup(text)};
    return errors_allocated(&reader->errors, upstream->address.name) &&
           errors_allocated(&reader->errors, upstream->address.text);
}

static bool conflicts_with_srv(struct reader *reader, const config_setting_t *group,
                               const char *name)
{
    const config_setting_t *setting = config_setting_get_member(group, name);

    if (!setting || !config_setting_get_member(group, "srv"))
        return false;
    reader_report(reader, setting, "cannot go with srv, whose records give it; remove the key");
    return true;
}

static bool read_upstream(struct reader *reader, const config_setting_t *setting,
                          struct upstream_config *upstream)
{
    if (!config_setting_is_group(setting))
        return forward_read_address(reader, NULL, setting, upstream);
    if (conflicts_with_srv(reader, setting, "address") ||
        conflicts_with_srv(reader, setting, "weight") ||
        !schema_read(reader, keys_upstream, setting, upstream))
        return false;
    if (!upstream->address.text)
        reader_report(reader, setting, "no address; write { address = \"127.0.0.1:80\"; }");
    return upstream->address.text;
}

static bool is_same(const struct address *a, const struct address *b)
{
    if (a->kind != b->kind || a->port != b->port || a->port_count != b->port_count)
        return false;
    if (a->kind == ADDRESS_IP)
        return ip_same_host(&a->ip, &b->ip);
    return (a->kind == ADDRESS_NAME ? strcasecmp : strcmp)(a->name, b->name) == 0;
}

static bool is_new(struct reader *reader, const config_setting_t *setting,
                   const struct route_config *route, const struct address *address)
{
    for (size_t i = 0; i < route->upstream_count; i++) {
        const struct address *earlier = &route->upstreams[i].address;

        if (is_same(earlier, address)) {
            reader_report(reader, setting,
                          "\"%.200s\" repeats \"%.200s\"; list each upstream once, with a weight "
                          "for a larger share",
                          address->text, earlier->text);
            return false;
        }
    }
    return true;
}

bool forward_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                  void *field)
{
    struct route_config *route = field;
    unsigned count = value_length(setting);
    unsigned backups = 0;

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, "at least one upstream's address");
    if (count > BOUND_UPSTREAMS) {
        reader_report(reader, setting, "too many upstreams; use at most %d", BOUND_UPSTREAMS);
        return false;
    }
    route->upstreams = calloc(count, sizeof *route->upstreams);
    if (!errors_allocated(&reader->errors, route->upstreams))
        return false;

    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++) {
        const config_setting_t *element = value_element(setting, i);
        struct upstream_config upstream = {.weight = 1};

        if (read_upstream(reader, element, &upstream) &&
            is_new(reader, element, route, &upstream.address)) {
            route->upstreams[route->upstream_count++] = upstream;
            backups += upstream.backup;
        } else {
            address_clear(&upstream.address);
        }
    }
    if (backups == count)
        reader_report(reader, setting, "every upstream is a backup; remove backup from one");
    return route->upstream_count == count && backups < count;
}
