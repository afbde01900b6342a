#include "config/config.h"

#include "config/name_map.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

const char *const config_model_names[] = {"single", "shared", "pool", NULL};
const char *const config_balance_names[] = {"round-robin", "least-sessions", "source-hash", NULL};

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->endpoint_count; i++)
        endpoint_config_release(config->endpoints[i]);
    free(config->endpoints);
    free(config->nameservers);
    free(config->warnings);
    endpoint_config_release(config->control);
    endpoint_config_release(config->metrics);
    free(config);
}

struct endpoint_config *endpoint_config_hold(struct endpoint_config *endpoint)
{
    atomic_fetch_add(&endpoint->references, 1);
    return endpoint;
}

static void forward_clear(struct route_config *route)
{
    for (size_t i = 0; i < route->upstream_count; i++)
        address_clear(&route->upstreams[i].address);
    free(route->upstreams);
}

static void certificate_clear(struct certificate_config *certificate)
{
    SSL_CTX_free(certificate->context);

    free(certificate->path);
}

void endpoint_config_release(struct endpoint_config *endpoint)
{
    if (!endpoint || atomic_fetch_sub(&endpoint->references, 1) > 1)
        return;
    for (size_t i = 0; i < endpoint->listen_count; i++)
        address_clear(&endpoint->listen[i]);
    for (size_t i = 0; i < endpoint->route_count; i++)
        forward_clear(&endpoint->routes[i]);
    for (size_t i = 0; i < endpoint->certificate_count; i++)
        certificate_clear(&endpoint->certificates[i]);
    certificate_clear(&endpoint->upstream_tls);
    name_map_destroy(endpoint->certificate_names);
    name_map_destroy(endpoint->route_names);
    cidr_set_destroy(endpoint->allow);
    cidr_set_destroy(endpoint->deny);
    cidr_set_destroy(endpoint->accept_proxy);
    free(endpoint->sources.addresses);
    probe_config_release(endpoint->check.probe);
    free(endpoint->certificates);
    free(endpoint->upstream_server_name);
    free(endpoint->routes);
    free(endpoint->listen);
    free(endpoint->name);
    free(endpoint);
}

struct endpoint_config *endpoint_config_outline(const struct endpoint_config *endpoint)
{
    struct endpoint_config *outline = malloc(sizeof *outline);

    if (!outline)
        return NULL;
    *outline = (struct endpoint_config){
        .references = 1,
        .name = strdup(endpoint->name),
        .listen = calloc(endpoint->listen_count + 1, sizeof(struct address)),
        .tcp = endpoint->tcp,
        .udp = endpoint->udp,
        .echo = endpoint->echo,
        .balance = endpoint->balance,
        .keep_tos = endpoint->keep_tos,
        .offload = endpoint->offload,
        .on_down = endpoint->on_down,
        .tcp_idle_ms = endpoint->tcp_idle_ms,
        .udp_idle_ms = endpoint->udp_idle_ms,
        .half_close_ms = endpoint->half_close_ms,
        .max_sessions_per_source = endpoint->max_sessions_per_source,
        .session_rate_per_source = endpoint->session_rate_per_source,
        .datagram_rate_per_source = endpoint->datagram_rate_per_source,
    };

    memcpy(outline->bandwidth, endpoint->bandwidth, sizeof outline->bandwidth);

    bool whole = outline->name && outline->listen;
    for (size_t i = 0; i < endpoint->listen_count && whole; i++)
        whole = address_copy(&endpoint->listen[i], &outline->listen[outline->listen_count++]) == 0;
    if (whole)
        return outline;
    endpoint_config_release(outline);
    return NULL;
}

const struct certificate_config *config_certificate_for(const struct endpoint_config *endpoint,
                                                        const char *server_name)
{
    return &endpoint->certificates[name_map_find(endpoint->certificate_names, server_name, 0)];
}

size_t config_route_for(const struct endpoint_config *endpoint, const char *server_name)
{
    size_t fallback = endpoint->route_count - endpoint->has_forward;

    return endpoint->route_names ? name_map_find(endpoint->route_names, server_name, fallback)
                                 : fallback;
}
