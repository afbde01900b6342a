#include "config/sections/endpoint.h"

#include "base/text.h"
#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/sections/defaults.h"
#include "config/sections/keys.h"
#include "config/sections/routes.h"
#include "config/sections/upstreams.h"
#include "config/validate/endpoint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define ENDPOINT_WANTED "an endpoint, as in { listen = \"127.0.0.1:7007\"; echo = true; }"

/* In the order of the protocol key's keywords. */
enum protocol {
    PROTOCOL_TCP,
    PROTOCOL_UDP,
    PROTOCOL_BOTH
};

static const struct endpoint_config defaults = {
    .references = 1,
    .tcp = true,
    .tcp_idle_ms = 3600000,
    .udp_idle_ms = 60000,
    .exchange_idle_ms = 5000,
    .half_close_ms = 120000,
    .log_sessions = true,
    .handshake_ms = 10000,
};

bool endpoint_read_name(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    reader->draft->name_line = config_setting_source_line(setting);
    return value_name(reader, key, setting, field);
}

bool endpoint_read_replies(struct reader *reader, const struct key *key,
                           const config_setting_t *setting, void *field)
{
    struct replies_config *replies = field;

    replies->is_set = true;
    return value_count(reader, key, setting, &replies->count);
}

const char *endpoint_refuse_listener(const struct address *address)
{
    if (address->kind == ADDRESS_NAME)
        return "names are never resolved for listening; write an IP address, as in 127.0.0.1:80 or "
               "[::1]:80, or *:80 for every address";
    return address->kind == ADDRESS_IP && ip_is_group(&address->ip) ? VALUE_NOT_UNICAST : NULL;
}

bool endpoint_read_listen(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;
    struct errors *errors = &reader->errors;
    struct draft *draft = reader->draft;
    unsigned count = value_length(setting);

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, "at least one address");
    endpoint->listen = errors_allocated(errors, calloc(count, sizeof *endpoint->listen));
    draft->listen_lines = errors_allocated(errors, calloc(count, sizeof(unsigned)));

    for (unsigned i = 0; i < count && !errors_full(errors); i++) {
        const config_setting_t *element = value_element(setting, i);
        size_t slot = endpoint->listen_count;

        if (value_address_unless(reader, element, endpoint_refuse_listener,
                                 &endpoint->listen[slot])) {
            draft->listen_lines[slot] = config_setting_source_line(element);
            endpoint->listen_count++;
        }
    }
    return endpoint->listen_count == count;
}

bool endpoint_read_protocol(struct reader *reader, const struct key *key,
                            const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;
    bool right = true;

    endpoint->tcp = false;
    if (value_length(setting) == 0)
        return value_mismatch(reader, setting, "\"tcp\", \"udp\" or [\"tcp\", \"udp\"]");
    for (unsigned i = 0; i < value_length(setting) && !errors_full(&reader->errors); i++) {
        enum protocol protocol;

        if (value_keyword(reader, key, value_element(setting, i), &protocol)) {
            endpoint->tcp |= protocol != PROTOCOL_UDP;
            endpoint->udp |= protocol != PROTOCOL_TCP;
        } else {
            right = false;
        }
    }
    return right;
}

bool endpoint_read_forward(struct reader *reader, const struct key *key,
                           const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;

    endpoint->routes = errors_allocated(&reader->errors, malloc(sizeof *endpoint->routes));
    if (!endpoint->routes)
        return false;
    endpoint->routes[0] = (struct route_config){.settings = &endpoint->settings};
    endpoint->route_count = 1;
    endpoint->has_forward = true;
    return forward_read(reader, key, setting, endpoint->routes);
}

bool endpoint_read_send_proxy(struct reader *reader, const struct key *key,
                              const config_setting_t *setting, void *field)
{
    unsigned index;

    if (!value_keyword(reader, key, setting, &index))
        return false;
    *(unsigned *)field = index + 1;
    return true;
}

bool endpoint_read_idle(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;

    if (!value_duration(reader, key, setting, &endpoint->tcp_idle_ms))
        return false;
    endpoint->udp_idle_ms = endpoint->exchange_idle_ms = endpoint->tcp_idle_ms;
    return true;
}

static void name_after_listener(struct reader *reader, const config_setting_t *group)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    const char *text = endpoint->listen[0].text;

    reader->draft->name_line = reader->draft->listen_lines[0];
    if (strlen(text) <= BOUND_NAME_BYTES && text_is_plain(text))
        endpoint->name = errors_allocated(&reader->errors, strdup(text));
    else
        errors_add(&reader->errors, reader_place(reader, group),
                   "the first address cannot serve as a name; add name = \"NAME\";");
}

/* What messages call the endpoint before its keys are read. */
static const char *find_label(const config_setting_t *group)
{
    const config_setting_t *setting = config_setting_get_member(group, "name");

    if (!setting)
        setting = config_setting_get_member(group, "listen");
    if (!setting || value_length(setting) == 0)
        return NULL;
    return config_setting_get_string(value_element(setting, 0));
}

static void default_half_close(struct endpoint_config *endpoint)
{
    if (endpoint->tcp_idle_ms > 0)
        endpoint->half_close_ms = MIN(defaults.half_close_ms, endpoint->tcp_idle_ms);
}

struct endpoint_config *endpoint_create_config(struct reader *reader)
{
    struct endpoint_config *endpoint = errors_allocated(&reader->errors, malloc(sizeof defaults));

    if (!endpoint)
        return NULL;
    *endpoint = defaults;
    endpoint->settings = route_settings_defaults;
    if (reader->defaults.endpoint)
        endpoint->defaults = endpoint_config_hold(reader->defaults.endpoint);
    return endpoint;
}

bool endpoint_read_draft(struct reader *reader, const config_setting_t *group)
{
    struct draft *draft = reader->draft;
    struct endpoint_config *endpoint = endpoint_create_config(reader);
    const config_setting_t *routes = config_setting_get_member(group, "routes");

    if (!endpoint)
        return false;
    endpoint_config_release(draft->endpoint);
    free(draft->listen_lines);
    draft->endpoint = endpoint;
    draft->listen_lines = NULL;
    endpoint->has_default_routes =
        routes && config_setting_parent(routes) == reader->defaults.group;

    bool keys_right =
        schema_read(reader, keys_endpoint, group, endpoint) && !reader->defaults.is_wrong;
    keys_right &= routes_read(reader, group, keys_right);
    /* Which defaults fit is known only once the keys are right. */
    if (keys_right || !reader->defaults.group)
        validate_endpoint(reader, group, keys_right);
    if (!config_setting_get_member(group, "name") && endpoint->listen_count > 0)
        name_after_listener(reader, group);
    if (!config_setting_get_member(group, "half_close_timeout"))
        default_half_close(endpoint);
    return keys_right;
}

static void read_endpoint(struct reader *reader, const config_setting_t *group)
{
    reader->draft = &reader->drafts[reader->draft_count++];
    *reader->draft =
        (struct draft){.file = errors_allocated(&reader->errors, strdup(reader->file))};
    /* The one endpoint of a command line has no line, and needs no label. */
    reader->endpoint = config_setting_source_line(group) > 0 ? find_label(group) : NULL;
    defaults_read_endpoint(reader, group);
    reader->draft = NULL;
    reader->endpoint = NULL;
}

bool endpoint_read_all(struct reader *reader, const struct key *key,
                       const config_setting_t *setting, void *field)
{
    struct errors *errors = &reader->errors;
    unsigned count_before = errors->count;
    unsigned count = value_length(setting);

    (void)key;
    (void)field;
    if (count == 0)
        return true;
    if (reader->draft_count + count > BOUND_ENDPOINTS) {
        reader_report(reader, setting, "too many endpoints; use at most %d, with port ranges",
                      BOUND_ENDPOINTS);
        return false;
    }
    struct draft *drafts =
        reallocarray(reader->drafts, reader->draft_count + count, sizeof *drafts);
    if (!errors_allocated(errors, drafts))
        return false;
    reader->drafts = drafts;
    defaults_load(reader);

    for (unsigned i = 0; i < count && !errors_full(errors); i++) {
        const config_setting_t *element = value_element(setting, i);

        if (config_setting_is_group(element))
            read_endpoint(reader, element);
        else
            value_mismatch(reader, element, ENDPOINT_WANTED);
    }
    return errors->count == count_before;
}
