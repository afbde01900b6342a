#include "config/sections/upstreams.h"

#include "config/schema.h"
#include "config/value.h"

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

bool forward_read_address(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct upstream_config *upstream = field;

    (void)key;
    upstream->line = config_setting_source_line(setting);
    return value_address_unless(reader, setting, refuse_upstream, &upstream->address);
}

static bool read_upstream(struct reader *reader, const config_setting_t *setting,
                          struct upstream_config *upstream)
{
    if (!config_setting_is_group(setting))
        return forward_read_address(reader, NULL, setting, upstream);
    if (!keys_read(reader, keys_upstream, setting, upstream))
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
    if (!problems_allocated(&reader->problems, route->upstreams))
        return false;

    for (unsigned i = 0; i < count && !problems_full(&reader->problems); i++) {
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

bool forward_insert(struct reader *reader, struct endpoint_config *endpoint, size_t index,
                    size_t count)
{
    struct route_config *routes =
        reallocarray(endpoint->routes, endpoint->route_count + count, sizeof *routes);

    if (!problems_allocated(&reader->problems, routes))
        return false;
    memmove(routes + index + count, routes + index,
            (endpoint->route_count - index) * sizeof *routes);
    memset(routes + index, 0, count * sizeof *routes);
    endpoint->routes = routes;
    endpoint->route_count += count;
    return true;
}

void forward_clear(struct route_config *route)
{
    for (size_t i = 0; i < route->upstream_count; i++)
        address_clear(&route->upstreams[i].address);
    free(route->upstreams);
}
