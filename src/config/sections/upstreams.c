#include "config/sections/upstreams.h"

#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/routing/name_map.h"
#include "config/sections/keys.h"
#include "config/syntax/list_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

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

/* The name of an included file does not last through the load, but its drafts have copies. */
static void note_place(const struct reader *reader, const config_setting_t *setting,
                       struct upstream_config *upstream)
{
    const char *file = reader_file_of(reader, setting);

    upstream->file = file == reader->file ? NULL : file;
    upstream->line = config_setting_source_line(setting);
}

bool forward_read_address(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct upstream_config *upstream = field;
    const char *text = config_setting_get_string(setting);
    bool hints = text && looks_like_srv(text);

    (void)key;
    note_place(reader, setting, upstream);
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
    note_place(reader, setting, upstream);
    upstream->is_srv = true;
    upstream->address = (struct address){
        .kind = ADDRESS_NAME, .port_count = 1, .name = strdup(text), .text = strdup(text)};
    return errors_allocated(&reader->errors, upstream->address.name) &&
           errors_allocated(&reader->errors, upstream->address.text);
}

bool forward_defer_file(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    (void)key;
    (void)field;
    return value_string(reader, setting, "the path of a file with one address a line, in quotes");
}

static bool keys_agree(struct reader *reader, const config_setting_t *group)
{
    static const char *const exclusive[][3] = {
        {"srv", "address", "records"},
        {"srv", "weight", "records"},
        {"file", "address", "lines"},
        {"file", "srv", "lines"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(exclusive); i++) {
        const config_setting_t *setting = config_setting_get_member(group, exclusive[i][1]);

        if (setting && config_setting_get_member(group, exclusive[i][0])) {
            reader_report(reader, setting, "cannot go with %s, whose %s give it; remove the key",
                          exclusive[i][0], exclusive[i][2]);
            return false;
        }
    }
    return true;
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

/* Takes over the upstream's address. */
static bool add_upstream(struct reader *reader, const config_setting_t *setting,
                         struct route_config *route, struct upstream_config *upstream)
{
    if (!is_new(reader, setting, route, &upstream->address)) {
        address_clear(&upstream->address);
        return false;
    }
    route->upstreams[route->upstream_count++] = *upstream;
    return true;
}

/* The route that the entries of a list file go into, and the keys that stand beside `file`. */
struct listed {
    struct route_config *route;
    struct upstream_config keys;
};

static bool add_entry(struct reader *reader, const config_setting_t *entry, void *target)
{
    const struct listed *listed = target;
    struct upstream_config upstream = listed->keys;

    return forward_read_address(reader, NULL, entry, &upstream) &&
           add_upstream(reader, entry, listed->route, &upstream);
}

/* `total` is how many upstreams the list has, as far as is known. */
static bool make_room(struct reader *reader, const config_setting_t *setting,
                      struct route_config *route, size_t total)
{
    if (total > BOUND_UPSTREAMS) {
        reader_report(reader, setting, "too many upstreams; use at most %d", BOUND_UPSTREAMS);
        return false;
    }
    struct upstream_config *upstreams = errors_allocated(
        &reader->errors, reallocarray(route->upstreams, MAX(total, 1), sizeof *upstreams));
    if (upstreams)
        route->upstreams = upstreams;
    return upstreams;
}

/* `*total` counts the element as one upstream until its list file is open. */
static bool read_element(struct reader *reader, const config_setting_t *setting,
                         struct route_config *route, size_t *total)
{
    struct listed listed = {route, {.weight = 1}};

    if (!config_setting_is_group(setting))
        return add_entry(reader, setting, &listed);
    if (!keys_agree(reader, setting) ||
        !schema_read(reader, keys_upstream, setting, &listed.keys)) {
        address_clear(&listed.keys.address);
        return false;
    }
    if (listed.keys.address.text)
        return add_upstream(reader, setting, route, &listed.keys);

    const config_setting_t *path = config_setting_get_member(setting, "file");
    if (!path) {
        reader_report(reader, setting, "no address; write { address = \"127.0.0.1:80\"; }");
        return false;
    }
    struct list_file *file = list_file_open(reader, path);
    if (!file || !make_room(reader, path, route, *total - 1 + file->count))
        return false;
    *total = *total - 1 + file->count;
    return list_file_read(reader, file, "forward", add_entry, &listed);
}

bool forward_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                  void *field)
{
    struct route_config *route = field;
    unsigned count = value_length(setting);
    size_t total = count;
    unsigned right = 0;

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, "at least one upstream's address");
    if (!make_room(reader, setting, route, total))
        return false;
    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++)
        right += read_element(reader, value_element(setting, i), route, &total);
    if (right < count)
        return false;

    for (size_t i = 0; i < route->upstream_count; i++)
        if (!route->upstreams[i].backup)
            return true;
    reader_report(reader, setting,
                  total > 0 ? "every upstream is a backup; remove backup from one"
                            : "its list files have no entries; add an upstream's address to one");
    return false;
}
