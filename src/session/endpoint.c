#include "session/endpoint.h"

#include <stdlib.h>

struct endpoint *endpoint_create(struct endpoint_config *config, const struct endpoint *previous,
                                 unsigned lane_count)
{
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return NULL;

    struct account *account =
        previous ? account_hold(previous->account) : account_create(lane_count);
    if (!account) {
        free(endpoint);
        return NULL;
    }
    *endpoint = (struct endpoint){
        .references = 1, .config = endpoint_config_hold(config), .account = account};
    return endpoint;
}

struct endpoint *endpoint_hold(struct endpoint *endpoint)
{
    if (endpoint)
        endpoint->references++;
    return endpoint;
}

void endpoint_release(struct endpoint *endpoint)
{
    if (!endpoint || --endpoint->references > 0)
        return;
    endpoint_config_release(endpoint->config);
    account_release(endpoint->account);
    free(endpoint);
}

union ip endpoint_upstream(const struct endpoint *endpoint, uint16_t port_offset)
{
    const struct address *upstream = &endpoint->config->upstream;
    union ip ip = upstream->ip;

    if (upstream->kind == ADDRESS_UNIX)
        return (union ip){.sa.sa_family = AF_UNIX};
    if (upstream->port_count > 1)
        ip_set_port(&ip, (uint16_t)(upstream->port + port_offset));
    return ip;
}
