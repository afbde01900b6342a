#include "config/sections/routes.h"

#include "config/name_map.h"
#include "config/schema.h"
#include "config/sections/upstreams.h"
#include "config/value.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUTE_WANTED "a route, as in { server_name = \"a.example\"; forward = \"127.0.0.1:80\"; }"
#define NAME_WANTED "a name in quotes, as in \"a.example\" or \"*.example\""
#define TOO_LONG "the name is too long; use at most 253 characters"

const char *routes_refuse_name(const char *text)
{
    char with_port[NAME_MAP_NAME_BYTES + sizeof ".:1"];
    struct address address = {0};
    const char *why;

    if (snprintf(with_port, sizeof with_port, "%s:1", text) >= (int)sizeof with_port)
        return TOO_LONG;
    for (const char *at = text; *at; at++) {
        if ((unsigned char)*at > '\x7f')
            return "clients send names in ASCII; write the form that has xn--";
    }
    int error = address_parse(with_port, &address, &why);
    if (error == -ENOMEM)
        return "out of memory";
    bool is_name = !error && address.kind == ADDRESS_NAME;
    address_clear(&address);
    return is_name ? NULL : "not a host name; write it as in a.example, with no port or scheme";
}

static const char *refuse_pattern(const char *text)
{
    const char *name = strncmp(text, "*.", 2) == 0 ? text + 2 : text;
    const char *why;
    union ip ip;

    if (strcmp(text, "*") == 0)
        return "not a name; for all other names, give the endpoint a forward of its own";
    if (strchr(name, '*') || text[0] == '.')
        return "a wildcard is a whole first label; write it as in *.example";
    if (address_parse_host(text, &ip, &why) == 0)
        return "clients never send an IP address as a name; for those that send none, give the "
               "endpoint a forward of its own";
    return routes_refuse_name(name);
}

static bool add_name(struct reader *reader, const config_setting_t *routes, unsigned index,
                     const config_setting_t *setting)
{
    struct name_map *names = reader->draft->endpoint->route_names;
    const char *text = value_string(reader, setting, NAME_WANTED);

    if (!text)
        return false;
    const char *why = refuse_pattern(text);
    int error = why ? -EINVAL : name_map_add(names, text, index);

    if (error == -ENOMEM) {
        reader->problems.out_of_memory = true;
    } else if (error == -EEXIST) {
        unsigned earlier = (unsigned)name_map_find(names, text, index);

        reader_report(reader, setting,
                      "\"%.200s\" is in the route on line %u already; list it once", text,
                      config_setting_source_line(value_element(routes, earlier)));
    } else if (error) {
        reader_report(reader, setting, "\"%.200s\": %s", text, why ? why : TOO_LONG);
    }
    return !error;
}

static bool read_route(struct reader *reader, const struct key *key, const config_setting_t *routes,
                       unsigned index)
{
    const config_setting_t *group = value_element(routes, index);
    struct route_keys keys = {0};

    if (!config_setting_is_group(group))
        return value_mismatch(reader, group, ROUTE_WANTED);
    if (!keys_read(reader, key->members, group, &keys))
        return false;
    if (!keys.server_name || !keys.forward) {
        reader_report(reader, group, "no %s; write " ROUTE_WANTED,
                      keys.server_name ? "forward" : "server_name");
        return false;
    }

    unsigned count = value_length(keys.server_name);
    bool right = count > 0 || value_mismatch(reader, keys.server_name, NAME_WANTED);
    for (unsigned i = 0; i < count && !problems_full(&reader->problems); i++)
        right &= add_name(reader, routes, index, value_element(keys.server_name, i));
    return forward_read(reader, key, keys.forward, &reader->draft->endpoint->routes[index]) &&
           right;
}

bool routes_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    struct endpoint_config *endpoint = field;
    unsigned count = value_length(setting);
    bool right = true;

    if (count == 0)
        return value_mismatch(reader, setting, ROUTE_WANTED);
    if (count > BOUND_ROUTES) {
        reader_report(reader, setting, "too many routes; use at most %d, with lists of names",
                      BOUND_ROUTES);
        return false;
    }
    endpoint->route_names = name_map_create(NAME_MAP_ANY_DEPTH);
    if (!problems_allocated(&reader->problems, endpoint->route_names) ||
        !forward_insert(reader, endpoint, 0, count))
        return false;

    for (unsigned i = 0; i < count && !problems_full(&reader->problems); i++)
        right &= read_route(reader, key, setting, i);
    return right;
}
