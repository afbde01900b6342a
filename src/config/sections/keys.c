#include "config/sections/keys.h"

#include "config/reader/errors.h"
#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/sections/bandwidth.h"
#include "config/sections/check.h"
#include "config/sections/defaults.h"
#include "config/sections/endpoint.h"
#include "config/sections/global.h"
#include "config/sections/routes.h"
#include "config/sections/sources.h"
#include "config/sections/upstreams.h"
#include "config/syntax/environment.h"
#include "config/syntax/include.h"
#include "config/tls/settings.h"

#define TOP(field) .offset = offsetof(struct config, field)
#define IO(field) .offset = offsetof(struct io_config, field)
#define ENDPOINT(field) .offset = offsetof(struct endpoint_config, field)
#define UPSTREAM(field) .offset = offsetof(struct upstream_config, field)
#define CHECK(field) .offset = offsetof(struct check_keys, field)
#define STEP(field) .offset = offsetof(struct probe_step, field)
#define TLS(field) .offset = offsetof(struct tls_keys, field)
#define SETTING(field)                                                                             \
    .offset = offsetof(struct route_settings, field), .size = sizeof route_settings_defaults.field
#define ROUTE(field) .offset = offsetof(struct route_keys, field)

static const char *const log_formats[] = {"text", "json", NULL};
static const char *const protocols[] = {"tcp", "udp", "both", NULL};
static const char *const check_protocols[] = {"tcp", "udp", NULL};
static const char *const on_down_actions[] = {"keep", "close", NULL};
static const char *const all_down_actions[] = {"try", "refuse", "queue", NULL};
static const char *const proxy_versions[] = {"v1", "v2", NULL};
static const char *const tls_versions[] = {"1.2", "1.3", NULL};

static const struct key keys_io[] = {
    {"model", value_keyword, IO(model), .keywords = config_model_names},
    {"lanes", value_count, IO(lanes), .min = 1, .max = BOUND_LANES},
    {"threads", value_count, IO(threads), .min = 1, .max = BOUND_THREADS},
    {"workers", value_count, IO(workers), .min = 1, .max = BOUND_THREADS},
    {"busy_poll", value_boolean, IO(busy_poll)},
    {0},
};

static const struct key keys_log[] = {
    {"level", value_keyword, TOP(log_level), .keywords = log_level_names},
    {"format", value_keyword, TOP(log_format), .keywords = log_formats},
    {"sessions", value_boolean, TOP(log_sessions)},
    {0},
};

static const struct key keys_step[] = {
    {"send", health_read_text, STEP(send)},
    {"send_hex", health_read_hex, STEP(send)},
    {"expect", health_read_text, STEP(expect)},
    {"expect_hex", health_read_hex, STEP(expect)},
    {0},
};

static const struct key keys_check_tls[] = {
    {"ca", value_setting, TLS(ca)},
    {"server_name", value_setting, TLS(server_name)},
    {"certificate", value_setting, TLS(certificate)},
    {"key", value_setting, TLS(key)},
    {"min_version", value_keyword, TLS(min_version), .keywords = tls_versions},
    {"ciphers", value_setting, TLS(ciphers)},
    {"verify", value_boolean, TLS(verify)},
    {0},
};

static const struct key keys_check[] = {
    {"interval", value_duration, CHECK(check.interval_ms), .min = 1},
    {"timeout", value_duration, CHECK(check.timeout_ms), .min = 1},
    {"rise", value_count, CHECK(check.rise), .min = 1, .max = BOUND_CHECK_STREAK},
    {"fall", value_count, CHECK(check.fall), .min = 1, .max = BOUND_CHECK_STREAK},
    {"send", health_read_text, CHECK(step.send)},
    {"send_hex", health_read_hex, CHECK(step.send)},
    {"expect", health_read_text, CHECK(step.expect)},
    {"expect_hex", health_read_hex, CHECK(step.expect)},
    {"port", value_count, CHECK(probe.port), .min = 1, .max = UINT16_MAX},
    {"protocol", health_read_protocol, CHECK(probe), .keywords = check_protocols},
    {"http", health_read_http, CHECK(probe)},
    {"host", health_read_host, CHECK(probe)},
    {"status", health_read_status, CHECK(probe)},
    {"dns", health_read_dns, CHECK(probe)},
    {"steps", health_read_steps, CHECK(probe), .members = keys_step},
    {"tls", tls_read_check, CHECK(probe), .members = keys_check_tls},
    {0},
};

static const struct key keys_tls[] = {
    {"certificate", value_setting, TLS(certificate)},
    {"key", value_setting, TLS(key)},
    {"client_ca", value_setting, TLS(ca)},
    {"crl", value_setting, TLS(crl)},
    {"alpn", value_setting, TLS(alpn)},
    {"min_version", value_keyword, TLS(min_version), .keywords = tls_versions},
    {"ciphers", value_setting, TLS(ciphers)},
    {0},
};

static const struct key keys_upstream_tls[] = {
    {"ca", value_setting, TLS(ca)},
    {"server_name", value_setting, TLS(server_name)},
    {"certificate", value_setting, TLS(certificate)},
    {"key", value_setting, TLS(key)},
    {"min_version", value_keyword, TLS(min_version), .keywords = tls_versions},
    {"ciphers", value_setting, TLS(ciphers)},
    {0},
};

const struct key keys_route_settings[] = {
    {"tls", tls_read, SETTING(tls), .members = keys_tls},
    {"connect_timeout", value_duration, SETTING(connect_ms)},
    {"source", value_hosts, SETTING(sources), .max = BOUND_SOURCES, .parts_upstreams = true},
    {"source_interface", value_interface, SETTING(source_interface), .parts_upstreams = true},
    {"transparent", value_boolean, SETTING(transparent)},
    {"replies", endpoint_read_replies, SETTING(replies), .max = BOUND_REPLIES},
    {"balance", value_keyword, SETTING(balance), .keywords = config_balance_names},
    {"check", health_read, SETTING(check), .members = keys_check, .parts_upstreams = true},
    {"on_down", value_keyword, SETTING(on_down), .keywords = on_down_actions,
     .parts_upstreams = true},
    {"when_all_down", value_keyword, SETTING(when_all_down), .keywords = all_down_actions},
    {"queue_timeout", value_duration, SETTING(queue_ms)},
    {"queue_size", value_count, SETTING(queue_size), .max = BOUND_QUEUE},
    {"slow_start", value_duration, SETTING(slow_start_ms)},
    {"send_proxy", endpoint_read_send_proxy, SETTING(send_proxy), .keywords = proxy_versions,
     .parts_upstreams = true},
    {"send_proxy_tlvs", value_boolean, SETTING(send_proxy_tlvs)},
    {"upstream_tls", tls_read_upstream, SETTING(upstream_tls), .members = keys_upstream_tls,
     .parts_upstreams = true},
    {0},
};

const struct key keys_route[] = {
    {"name", value_name, ROUTE(route.name)},
    {"server_name", selector_read_names, ROUTE(selectors)},
    {"alpn", selector_read_alpn, ROUTE(selectors)},
    {"client", sources_read, ROUTE(route.clients), .min = 1},
    {"detect", selector_read_detect, ROUTE(selectors), .keywords = detect_names},
    {"starts_with", selector_read_text, ROUTE(selectors)},
    {"starts_with_hex", selector_read_hex, ROUTE(selectors)},
    {"forward", forward_read, ROUTE(route)},
    {ROUTE(settings), .members = keys_route_settings},
};

static const struct key keys_included[] = {
    {"endpoints", .read = endpoint_read_all},
    {0},
};

const struct key keys_main[] = {
    {"endpoints", .read = endpoint_read_all},
    {"io", io_read, TOP(io), .members = keys_io},
    {"log", value_group, .members = keys_log},
    {"drain_timeout", value_duration, TOP(drain_ms)},
    {"linger_timeout", value_duration, TOP(linger_ms)},
    {"include", include_read, .members = keys_included},
    {"control", service_read_control, TOP(control)},
    {"metrics", service_read_metrics, TOP(metrics)},
    {"nameservers", .read = nameservers_read},
    {"defaults", .read = defaults_read},
    {"environment", .read = environment_read},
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
    {"handshake_timeout", value_duration, ENDPOINT(handshake_ms)},
    {"reuseport", value_boolean, ENDPOINT(reuseport)},
    {"freebind", value_boolean, ENDPOINT(freebind)},
    {"keep_tos", value_boolean, ENDPOINT(keep_tos)},
    {"offload", value_boolean, ENDPOINT(offload)},
    {"log_sessions", value_boolean, ENDPOINT(log_sessions)},
    {"max_sessions", value_count, ENDPOINT(max_sessions), .min = 1, .max = BOUND_SESSIONS},
    {"max_sessions_per_source", value_count, ENDPOINT(max_sessions_per_source), .min = 1,
     .max = BOUND_SESSIONS},
    {"session_rate_per_source", value_count, ENDPOINT(session_rate_per_source), .min = 1,
     .max = BOUND_RATE},
    {"datagram_rate_per_source", value_count, ENDPOINT(datagram_rate_per_source), .min = 1,
     .max = BOUND_RATE},
    {"bandwidth", bandwidth_read, ENDPOINT(bandwidth[BANDWIDTH_ENDPOINT])},
    {"bandwidth_per_source", bandwidth_read, ENDPOINT(bandwidth[BANDWIDTH_SOURCE])},
    {"bandwidth_per_session", bandwidth_read, ENDPOINT(bandwidth[BANDWIDTH_SESSION])},
    {"allow", sources_read, ENDPOINT(allow), .min = 1},
    {"deny", sources_read, ENDPOINT(deny)},
    {"accept_proxy", sources_read, ENDPOINT(accept_proxy), .min = 1},
    {"routes", routes_defer, .members = keys_route},
    {"detect_timeout", value_duration, ENDPOINT(detect_ms), .min = 1},
    {ENDPOINT(settings), .members = keys_route_settings},
};

const struct key keys_upstream[] = {
    {"address", .read = forward_read_address},
    {"srv", .read = forward_read_srv},
    {"file", .read = forward_defer_file},
    {"weight", value_count, UPSTREAM(weight), .min = 1, .max = BOUND_WEIGHT},
    {"backup", value_boolean, UPSTREAM(backup)},
    {"max_sessions", value_count, UPSTREAM(max_sessions), .min = 1, .max = BOUND_SESSIONS},
    {0},
};

const struct key keys_source_file[] = {
    {"file", .read = value_setting},
    {0},
};

const struct key_section keys_sections[] = {
    {keys_main, "at the top level of the main file"},
    {keys_io, "in io = { ... };"},
    {keys_log, "in log = { ... };"},
    {keys_endpoint, "in an endpoint, as in endpoints = ( { ... } );"},
    {keys_upstream, "in an upstream, as in forward = ( { address = ...; weight = ...; } );"},
    {keys_route_settings, "in an endpoint, as in endpoints = ( { ... } ); or in one of its routes"},
    {keys_check, "in check = { ... };"},
    {keys_tls, "in tls = { ... };"},
    {keys_route, "in a route, as in routes = ( { ... } );"},
    {keys_upstream_tls, "in upstream_tls = { ... };"},
    {keys_check_tls, "in check = { tls = { ... }; }; since only a check can do without verifying"},
    {0},
};
