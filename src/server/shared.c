#include "server/shared.h"

#include "net/system_limits.h"
#include "offload/offload.h"

bool server_shared_init(struct server_shared *shared, unsigned lane_count,
                        struct executor *executor)
{
    shared->quotas = (struct quotas){
        .of = {[RESOURCE_DESCRIPTORS] = {.capacity = descriptors_capacity()},
               [RESOURCE_CLIENT_HANDSHAKES] = {.capacity = QUOTA_HANDSHAKES},
               [RESOURCE_UPSTREAM_HANDSHAKES] = {.capacity = QUOTA_HANDSHAKES},
               [RESOURCE_LOOKUPS] = {.capacity = QUOTA_LOOKUPS},
               [RESOURCE_REQUEST_BYTES] = {.capacity = QUOTA_REQUEST_BYTES}},
        .executor = executor,
    };
    shared->lane_count = lane_count;
    pthread_mutex_init(&shared->candidates.lock, NULL);
    list_init(&shared->candidates.queues);
    shared->spares = share_create(&shared->quotas);

    censuses_init(&shared->censuses);
    return blocklist_init(&shared->blocklist) == 0 && quic_connections_init(&shared->quic) == 0 &&
           shared->spares;
}

void server_shared_clear(struct server_shared *shared)
{
    offload_destroy(shared->offload);
    share_release(shared->spares);
    udp_ports_clear(&shared->local_ports);
    quic_connections_clear(&shared->quic);
    pthread_mutex_destroy(&shared->candidates.lock);
    pthread_mutex_destroy(&shared->blocklist.lock);
    pthread_mutex_destroy(&shared->censuses.lock);
}

void server_shared_enable_offload(struct server_shared *shared)
{
    if (shared->offload || shared->cannot_offload)
        return;
    shared->offload = offload_create(&shared->cannot_offload);
    if (shared->offload)
        quota_charge(&shared->quotas, RESOURCE_DESCRIPTORS, OFFLOAD_DESCRIPTORS);
}
