#include "config/sections/keys.h"

#include "config/schema.h"
#include "config/sections/blocks.h"
#include "config/sections/endpoint.h"
#include "config/sections/global.h"
#include "config/sections/health.h"
#include "config/sections/nameservers.h"
#include "config/sections/routes.h"
#include "config/sections/service.h"
#include "config/sections/upstreams.h"
#include "config/suggest.h"
#include "config/syntax/include.h"
#include "config/tls/settings.h"
#include "config/value.h"

#include <string.h>

#define TOP(field) .offset = offsetof(struct config, field)
#define IO(field) .offset = offsetof(struct io_config, field)
#define ENDPOINT(field) .offset = offsetof(struct endpoint_config, field)
#define UPSTREAM(field) .offset = offsetof(struct upstream_config, field)
#define CHECK(field) .offset = offsetof(struct check_config, field)
#define TLS(field) .offset = offsetof(struct tls_keys, field)
#define ROUTE(field) .offset = offsetof(struct route_keys, field)

const char *const keys_models[] = {"single", "shared", "pool", NULL};
static const char *const levels[] = {"error", "warning", "info", "debug", NULL};
static const char *const protocols[] = {"tcp", "udp", "both", NULL};
const char *const keys_balances[] = {"round-robin", "least-sessions", "source-hash", NULL};
static const char *const proxy_versions[] = {"v1", "v2", NULL};

static const struct key keys_io[] = {
    {"model", value_keyword, IO(model), .keywords = keys_models},
    {"lanes", value_count, IO(lanes), .min = 1, .max = BOUND_LANES},
    {"threads", value_count, IO(threads), .min = 1, .max = BOUND_THREADS},
    {"workers", value_count, IO(workers), .min = 1, .max = BOUND_THREADS},
    {0},
};

static const struct key keys_log[] = {
    {"level", value_keyword, TOP(log_level), .keywords = levels},
    {"sessions", value_boolean, TOP(log_sessions)},
    {0},
};

static const struct key keys_check[] = {
    {"interval", value_duration, CHECK(interval_ms), .min = 1},
    {"timeout", value_duration, CHECK(timeout_ms), .min = 1},
    {"rise", value_count, CHECK(rise), .min = 1, .max = BOUND_CHECK_STREAK},
    {"fall", value_count, CHECK(fall), .min = 1, .max = BOUND_CHECK_STREAK},
    {"send", health_read_text, CHECK(send)},
    {"send_hex", health_read_hex, CHECK(send)},
    {"expect", health_read_text, CHECK(expect)},
    {"expect_hex", health_read_hex, CHECK(expect)},
    {0},
};

static const struct key keys_tls[] = {
    {"certificate", value_setting, TLS(certificate)},
    {"key", value_setting, TLS(key)},
    {"client_ca", value_setting, TLS(ca)},
    {"alpn", value_setting, TLS(alpn)},
    {0},
};

static const struct key keys_upstream_tls[] = {
    {"ca", value_setting, TLS(ca)},
    {"server_name", value_setting, TLS(server_name)},
    {"certificate", value_setting, TLS(certificate)},
    {"key", value_setting, TLS(key)},
    {0},
};

static const struct key keys_route[] = {
    {"server_name", value_setting, ROUTE(server_name)},
    {"forward", value_setting, ROUTE(forward)},
    {0},
};

const struct key keys_main[] = {
    {"endpoints", .read = endpoint_read_all},
    {"io", io_read, TOP(io), .members = keys_io},
    {"log", value_group, .members = keys_log},
    {"drain_timeout", value_duration, TOP(drain_ms)},
    {"linger_timeout", value_duration, TOP(linger_ms)},
    {"include", .read = include_read},
    {"control", service_read_control, TOP(control)},
    {"metrics", service_read_metrics, TOP(metrics)},
    {"nameservers", .read = nameservers_read},
    {0},
};

const struct key keys_included[] = {
    {"endpoints", .read = endpoint_read_all},
    {0},
};

const struct key keys_endpoint[] = {
    {"name", endpoint_read_name, ENDPOINT(name)},
    {"listen", .read = endpoint_read_listen},
    {"protocol", endpoint_read_protocol, .keywords = protocols},
    {"echo", value_boolean, ENDPOINT(echo)},
    {"forward", .read = endpoint_read_forward},
    {"idle_timeout", .read = endpoint_read_idle},
    {"half_close_timeout", value_duration, ENDPOINT(half_close_ms)},
    {"connect_timeout", value_duration, ENDPOINT(connect_ms)},
    {"handshake_timeout", value_duration, ENDPOINT(handshake_ms)},
    {"reuseport", value_boolean, ENDPOINT(reuseport)},
    {"source", value_host, ENDPOINT(source)},
    {"max_sessions", value_count, ENDPOINT(max_sessions), .min = 1, .max = BOUND_SESSIONS},
    {"max_sessions_per_source", value_count, ENDPOINT(max_sessions_per_source), .min = 1,
     .max = BOUND_SESSIONS},
    {"session_rate_per_source", value_count, ENDPOINT(session_rate_per_source), .min = 1,
     .max = BOUND_RATE},
    {"datagram_rate_per_source", value_count, ENDPOINT(datagram_rate_per_source), .min = 1,
     .max = BOUND_RATE},
    {"allow", blocks_read, ENDPOINT(allow), .min = 1},
    {"deny", blocks_read, ENDPOINT(deny)},
    {"balance", value_keyword, ENDPOINT(balance), .keywords = keys_balances},
    {"check", health_read, ENDPOINT(check), .members = keys_check},
    {"send_proxy", endpoint_read_send_proxy, ENDPOINT(send_proxy), .keywords = proxy_versions},
    {"accept_proxy", blocks_read, ENDPOINT(accept_proxy), .min = 1},
    {"tls", tls_read, .members = keys_tls},
    {"upstream_tls", tls_read_upstream, .members = keys_upstream_tls},
    {"routes", routes_read, .members = keys_route},
    {0},
};

const struct key keys_upstream[] = {
    {"address", .read = forward_read_address},
    {"weight", value_count, UPSTREAM(weight), .min = 1, .max = BOUND_WEIGHT},
    {"backup", value_boolean, UPSTREAM(backup)},
    {0},
};

/* Where a key that is in the wrong group should go. */
static const struct {
    const struct key *keys;
    const char *where;
} homes[] = {
    {keys_main, "at the top level of the main file"},
    {keys_io, "in io = { ... };"},
    {keys_log, "in log = { ... };"},
    {keys_endpoint, "in an endpoint, as in endpoints = ( { ... } );"},
    {keys_upstream, "in an upstream, as in forward = ( { address = ...; weight = ...; } );"},
    {keys_check, "in check = { ... };"},
    {keys_tls, "in tls = { ... };"},
    {keys_route, "in a route, as in routes = ( { ... } ); or in upstream_tls = { ... };"},
    {keys_upstream_tls, "in upstream_tls = { ... };"},
};

static const struct key *find(const struct key *keys, const char *name)
{
    for (const struct key *key = keys; key->name; key++) {
        if (strcmp(key->name, name) == 0)
            return key;
    }
    return NULL;
}

static void report_unknown(struct reader *reader, const struct key *keys,
                           const config_setting_t *setting)
{
    const char *name = config_setting_name(setting);
    struct place place = reader_place(reader, setting);
    struct suggestion suggestion = {.word = name};

    /* These more often stand for a key of the group that they are in, such as idle_timeout. */
    bool vague = strcmp(name, "timeout") == 0 || strcmp(name, "address") == 0 ||
                 (keys == keys_tls && strcmp(name, "ca") == 0);
    for (size_t i = 0; i < ARRAY_LENGTH(homes) && !vague; i++) {
        if (find(homes[i].keys, name)) {
            problems_add(&reader->problems, place, "key \"%s\" does not belong here; put it %s",
                         name, homes[i].where);
            return;
        }
    }
    for (const struct key *key = keys; key->name; key++)
        suggest_offer(&suggestion, key->name);
    if (suggestion.best)
        problems_add(&reader->problems, place, "unknown key \"%s\"; did you mean \"%s\"?", name,
                     suggestion.best);
    else
        problems_add(&reader->problems, place, "unknown key \"%s\"; the keys here are %s", name,
                     suggestion.choices);
}

bool keys_read(struct reader *reader, const struct key *keys, const config_setting_t *group,
               void *target)
{
    unsigned count = (unsigned)config_setting_length(group);
    unsigned right = 0;

    for (unsigned i = 0; i < count && !problems_full(&reader->problems); i++) {
        const config_setting_t *setting = config_setting_get_elem(group, i);
        const struct key *key = find(keys, config_setting_name(setting));

        if (!key)
            report_unknown(reader, keys, setting);
        else
            right += key->read(reader, key, setting, (char *)target + key->offset);
    }
    return right == count;
}
