#include "config/endpoint.h"

#include "base/text.h"
#include "config/bounds.h"
#include "config/value.h"

#include <stdlib.h>
#include <string.h>

#define ENDPOINT_WANTED "an endpoint, as in { listen = \"127.0.0.1:7007\"; echo = true; }"
#define NOT_UNICAST "a multicast or broadcast address; give the address of one host"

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
    .half_close_ms = 120000,
    .connect_ms = 5000,
    .handshake_ms = 10000,
};

bool endpoint_read_name(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    const char *name = value_string(reader, setting, "a name in quotes");
    char **copy = field;

    (void)key;
    if (!name)
        return false;
    if (name[strspn(name, " ")] == '\0' || strlen(name) > BOUND_NAME_BYTES)
        reader_report(reader, setting, "%s; use 1 to %d bytes",
                      strlen(name) > BOUND_NAME_BYTES ? "too long" : "empty", BOUND_NAME_BYTES);
    else if (!text_is_plain(name))
        reader_report(reader, setting,
                      "holds a control character or invalid UTF-8; use printable text, and save "
                      "the file as UTF-8");
    else
        *copy = problems_allocated(&reader->problems, strdup(name));
    reader->draft->name_line = config_setting_source_line(setting);
    return *copy;
}

const char *endpoint_refuse_listener(const struct address *address)
{
    if (address->kind == ADDRESS_NAME)
        return "names are never resolved for listening; write an IP address, as in 127.0.0.1:80 or "
               "[::1]:80, or *:80 for every address";
    return address->kind == ADDRESS_IP && ip_is_group(&address->ip) ? NOT_UNICAST : NULL;
}

static const char *refuse_upstream(const struct address *address)
{
    if (address->kind == ADDRESS_NAME)
        return "host names are not supported by this version; write the host's IP address, as in "
               "127.0.0.1:80";
    if (address->kind == ADDRESS_SYSTEMD)
        return "systemd: is for listening; give an IP address and port, or unix:/path";
    if (address->kind == ADDRESS_ANY || ip_is_wildcard(&address->ip))
        return "a wildcard is for listening; give the address of one host, as in 127.0.0.1:80";
    return address->kind == ADDRESS_IP && ip_is_group(&address->ip) ? NOT_UNICAST : NULL;
}

static bool read_address(struct reader *reader, const config_setting_t *setting,
                         const char *(*refuse)(const struct address *), struct address *address)
{
    if (!value_address(reader, setting, address))
        return false;

    const char *why = refuse(address);
    if (why) {
        reader_report(reader, setting, "\"%.200s\": %s", address->text, why);
        address_clear(address);
    }
    return !why;
}

bool endpoint_read_listen(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;
    struct problems *problems = &reader->problems;
    struct draft *draft = reader->draft;
    unsigned count = value_length(setting);

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, "at least one address");
    endpoint->listen = problems_allocated(problems, calloc(count, sizeof *endpoint->listen));
    draft->listen_lines = problems_allocated(problems, calloc(count, sizeof(unsigned)));

    for (unsigned i = 0; i < count && !problems_full(problems); i++) {
        const config_setting_t *element = value_element(setting, i);
        size_t slot = endpoint->listen_count;

        if (read_address(reader, element, endpoint_refuse_listener, &endpoint->listen[slot])) {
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
    for (unsigned i = 0; i < value_length(setting) && !problems_full(&reader->problems); i++) {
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

bool endpoint_read_upstream(struct reader *reader, const struct key *key,
                            const config_setting_t *setting, void *field)
{
    (void)key;
    reader->draft->forward_line = config_setting_source_line(setting);
    return read_address(reader, setting, refuse_upstream, field);
}

bool endpoint_read_forward(struct reader *reader, const struct key *key,
                           const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;

    if (value_length(setting) == 0)
        return value_mismatch(reader, setting, "the upstream's address");
    if (value_length(setting) > 1) {
        reader_report(reader, setting,
                      "several upstreams are not supported by this version; give one address");
        return false;
    }

    const config_setting_t *upstream = value_element(setting, 0);
    if (!config_setting_is_group(upstream))
        return endpoint_read_upstream(reader, key, upstream, &endpoint->upstream);
    if (!keys_read(reader, keys_upstream, upstream, endpoint))
        return false;
    if (!endpoint->upstream.text)
        reader_report(reader, upstream, "no address; write { address = \"127.0.0.1:80\"; }");
    return endpoint->upstream.text;
}

bool endpoint_read_idle(struct reader *reader, const struct key *key,
                        const config_setting_t *setting, void *field)
{
    struct endpoint_config *endpoint = field;

    if (!value_duration(reader, key, setting, &endpoint->tcp_idle_ms))
        return false;
    endpoint->udp_idle_ms = endpoint->tcp_idle_ms;
    return true;
}

static void check_action(struct reader *reader, const config_setting_t *group, bool keys_right)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *forward = config_setting_get_member(group, "forward");
    struct place place = reader_place(reader, group);

    if (forward && endpoint->echo)
        reader_report(reader, forward, "cannot go with echo = true; keep one of the two");
    /* A key that seems to be missing may be one that was just reported as misspelt. */
    if (!keys_right)
        return;
    if (endpoint->listen_count == 0)
        problems_add(&reader->problems, place,
                     "the endpoint listens nowhere; add listen = \"ADDRESS:PORT\";");
    if (!forward && !endpoint->echo)
        problems_add(&reader->problems, place,
                     "neither echo nor forward; add echo = true; or forward = \"ADDRESS:PORT\";");
}

static void check_listeners(struct reader *reader)
{
    const struct draft *draft = reader->draft;
    const struct endpoint_config *endpoint = draft->endpoint;
    unsigned upstream_ports = endpoint->upstream.port_count;

    for (size_t i = 0; i < endpoint->listen_count; i++) {
        const struct address *address = &endpoint->listen[i];
        struct place place = {reader->file, draft->listen_lines[i], reader->endpoint};

        if (address->kind == ADDRESS_UNIX && endpoint->udp)
            problems_add(&reader->problems, place,
                         "listen: \"%s\" is a stream socket and cannot carry udp; use an IP "
                         "address, or only tcp",
                         address->text);
        if (address->port == 0 && endpoint->reuseport)
            problems_add(&reader->problems, place,
                         "listen: \"%s\" cannot be shared by reuseport; remove reuseport, or give "
                         "the socket an endpoint of its own",
                         address->text);
        place.line = draft->forward_line;
        if (upstream_ports > 1 && upstream_ports != address->port_count)
            problems_add(&reader->problems, place,
                         "forward: the range has %u ports but \"%.200s\" has %u; forward to one "
                         "port, or to a range of the same length",
                         upstream_ports, address->text, address->port_count);
    }
}

static void check_upstream(struct reader *reader, const config_setting_t *group)
{
    const struct endpoint_config *endpoint = reader->draft->endpoint;
    const struct address *upstream = &endpoint->upstream;
    const config_setting_t *source = config_setting_get_member(group, "source");
    sa_family_t family = endpoint->source.sa.sa_family;

    if (upstream->kind == ADDRESS_UNIX && endpoint->udp)
        reader_report(reader, config_setting_get_member(group, "forward"),
                      "\"%s\" is a stream socket and cannot carry udp; use an IP address, or only "
                      "tcp",
                      upstream->text);
    if (family == AF_UNSPEC)
        return;
    if (endpoint->echo || upstream->kind == ADDRESS_UNIX)
        reader_report(reader, source, "has no use with %s; remove the key",
                      endpoint->echo ? "echo" : "a unix upstream");
    else if (ip_is_group(&endpoint->source))
        reader_report(reader, source, NOT_UNICAST);
    else if (upstream->text && upstream->ip.sa.sa_family != family)
        reader_report(reader, source, "an IPv%d address cannot reach \"%.200s\"; give an IPv%d one",
                      family == AF_INET ? 4 : 6, upstream->text, family == AF_INET ? 6 : 4);
}

static void name_after_listener(struct reader *reader, const config_setting_t *group)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    const char *text = endpoint->listen[0].text;

    reader->draft->name_line = reader->draft->listen_lines[0];
    if (strlen(text) <= BOUND_NAME_BYTES && text_is_plain(text))
        endpoint->name = problems_allocated(&reader->problems, strdup(text));
    else
        problems_add(&reader->problems, reader_place(reader, group),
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

static void read_endpoint(struct reader *reader, const config_setting_t *group)
{
    struct draft *draft = &reader->drafts[reader->draft_count++];

    *draft = (struct draft){
        .endpoint = problems_allocated(&reader->problems, malloc(sizeof defaults)),
        .file = problems_allocated(&reader->problems, strdup(reader->file)),
    };
    if (!draft->endpoint)
        return;
    *draft->endpoint = defaults;

    reader->draft = draft;
    /* The one endpoint of a command line has no line, and needs no label. */
    reader->endpoint = config_setting_source_line(group) > 0 ? find_label(group) : NULL;
    check_action(reader, group, keys_read(reader, keys_endpoint, group, draft->endpoint));
    check_listeners(reader);
    check_upstream(reader, group);
    if (!config_setting_get_member(group, "name") && draft->endpoint->listen_count > 0)
        name_after_listener(reader, group);
    reader->draft = NULL;
    reader->endpoint = NULL;
}

bool endpoint_read_all(struct reader *reader, const struct key *key,
                       const config_setting_t *setting, void *field)
{
    struct problems *problems = &reader->problems;
    unsigned count_before = problems->count;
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
    if (!problems_allocated(problems, drafts))
        return false;
    reader->drafts = drafts;

    for (unsigned i = 0; i < count && !problems_full(problems); i++) {
        const config_setting_t *element = value_element(setting, i);

        if (config_setting_is_group(element))
            read_endpoint(reader, element);
        else
            value_mismatch(reader, element, ENDPOINT_WANTED);
    }
    return problems->count == count_before;
}
