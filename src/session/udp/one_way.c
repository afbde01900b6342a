#include "session/udp/one_way.h"

#include "net/outgoing.h"
#include "session/udp/internal.h"
#include "upstream/order.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A socket is replaced this often, so none outlasts its route or its configuration. */
    SOCKET_MS = 2000,
    FAILED_SOCKET_MS = 200,
    ADDRESSES_TRIED = 4,
    CLIENT_SOCKETS_MAX = 512, /* on a lane; then a transparent one replaces the oldest */
};

/* Compared and hashed as bytes. */
struct socket_key {
    struct upstream_group *group; /* counted in a socket, as is the next */
    struct upstream *upstream;
    union ip address;
    union ip client; /* with transparent, and then without its port */
};

struct shared_socket {
    struct table_entry entry;
    struct socket_key key;
    struct lane_state *lane_state;
    struct endpoint_core *core; /* counted */
    struct counters *counters;
    struct watch watch; /* its descriptor is -1 if it could not be opened */
    struct udp_path path;
    struct timer expiry;
};

/* As much of a session as the log needs. */
static struct session view(struct lane_state *lane_state, struct endpoint_core *core,
                           const struct socket_key *key)
{
    static const struct session_kind kind = {.protocol = PROTOCOL_UDP};

    return (struct session){
        .kind = &kind,
        .lane_state = lane_state,
        .admission.core = core,
        .chosen = key->upstream,
        .started_ms = lane_now_ms(lane_state->lane),
        .upstream = key->address,
        .client = key->client,
    };
}

static void note_failure(const struct shared_socket *socket, struct failure failure)
{
    struct session session = view(socket->lane_state, socket->core, &socket->key);
    struct balance_request request = session_balance_request(&session, socket->key.group, 0);

    session_log_unreachable(&session, failure);
    upstream_note_attempt(socket->key.upstream, &request, &socket->key.address, failure);
}

static void on_send_failed(struct udp_path *path, int error, size_t dropped)
{
    struct shared_socket *socket = CONTAINER_OF(path, struct shared_socket, path);

    counter_add(&socket->counters->dropped[DROP_SEND_FAILED], dropped);
    note_failure(socket, failure_of_call(error));
}

static void on_input(struct watch *watch, uint32_t events)
{
    struct shared_socket *socket = CONTAINER_OF(watch, struct shared_socket, watch);
    struct failure failure = events & EPOLLERR ? failure_take_icmp(watch->fd) : (struct failure){0};
    const struct udp_message *messages;

    if (failure.error)
        note_failure(socket, failure);

    int count =
        lane_state_receive(socket->lane_state, watch->fd, &(struct udp_rx_hint){0}, &messages);
    for (int i = 0; i < count; i++)
        counter_add(&socket->counters->dropped[DROP_EXTRA_REPLY],
                    datagram_run_count(&messages[i].run));
}

static void close_socket(struct timer *timer)
{
    struct shared_socket *socket = CONTAINER_OF(timer, struct shared_socket, expiry);
    struct lane_state *lane_state = socket->lane_state;

    udp_tx_finish_path(lane_state->udp_tx, &socket->path);
    if (socket->watch.fd >= 0)
        share_give(socket->core->share, RESOURCE_DESCRIPTORS, 1);
    watch_close(lane_state->lane, &socket->watch);
    timer_cancel(lane_state->lane, timer);
    table_remove(&lane_state->one_way_sockets, &socket->entry);
    group_release(socket->key.group);
    upstream_release(socket->key.upstream);
    endpoint_core_release(socket->core);
    free(socket);
}

void one_way_close_all(struct lane_state *lane_state)
{
    for (struct table_entry *entry = lane_state->one_way_sockets.entries, *next; entry;
         entry = next) {
        next = entry->hh.next;
        close_socket(&CONTAINER_OF(entry, struct shared_socket, entry)->expiry);
    }
}

static int connect_socket(struct shared_socket *socket)
{
    eviction_make_room(socket->lane_state, NULL);
    if (!share_take(socket->core->share, RESOURCE_DESCRIPTORS, 1))
        return -EMFILE;

    struct outgoing outgoing =
        group_settings_outgoing(group_settings(socket->key.group), &socket->key.client);
    struct session session = view(socket->lane_state, socket->core, &socket->key);
    session_log_own_source(&session, &outgoing);

    int fd = outgoing_connect(&socket->key.address, SOCK_DGRAM, &outgoing, false);
    socket->watch.fd = MAX(fd, -1);
    socket->path = (struct udp_path){.fd = fd, .failed = on_send_failed};

    int error =
        fd < 0 ? fd : watch_start(socket->lane_state->lane, &socket->watch, EPOLLIN, on_input);
    if (error) {
        watch_close(socket->lane_state->lane, &socket->watch);
        share_give(socket->core->share, RESOURCE_DESCRIPTORS, 1);
    }
    return error;
}

/* A failure is remembered for a moment, so that it does not cost each datagram a try. */
static struct shared_socket *open_socket(struct lane_state *lane_state, struct endpoint_core *core,
                                         const struct socket_key *key)
{
    struct table_entry *oldest = lane_state->one_way_sockets.entries;

    if (key->client.sa.sa_family && HASH_COUNT(oldest) >= CLIENT_SOCKETS_MAX)
        close_socket(&CONTAINER_OF(oldest, struct shared_socket, entry)->expiry);

    struct shared_socket *socket = malloc(sizeof *socket);
    if (!socket)
        return NULL;
    *socket = (struct shared_socket){
        .lane_state = lane_state,
        .core = core,
        .counters = stats_counters(core->stats, lane_state->index, PROTOCOL_UDP),
        .watch.fd = -1,
    };
    memcpy(&socket->key, key, sizeof *key);
    if (table_add(&lane_state->one_way_sockets, &socket->entry, &socket->key, sizeof *key) < 0) {
        free(socket);
        return NULL;
    }
    endpoint_core_hold(core);
    group_hold(key->group);
    upstream_hold(key->upstream);

    int error = connect_socket(socket);
    if (error)
        note_failure(socket, failure_of_call(error));
    timer_start(lane_state->lane, &socket->expiry, error ? FAILED_SOCKET_MS : SOCKET_MS,
                close_socket);
    return socket;
}

/* A socket for one of the upstream's addresses, or NULL. */
static struct shared_socket *find_socket(struct listener *listener, const struct udp_key *client,
                                         struct upstream_group *group,
                                         const struct balance_request *request,
                                         struct upstream *upstream)
{
    struct lane_state *lane_state = listener->lane_state;
    const struct endpoint *endpoint = listener->serving.endpoint;
    union ip addresses[ADDRESSES_TRIED];
    unsigned count = upstream_order(upstream, request, addresses, ADDRESSES_TRIED);
    struct socket_key key;

    memset(&key, 0, sizeof key);
    key.group = group;
    key.upstream = upstream;
    if (request->settings->transparent) {
        memcpy(&key.client, request->client, ip_length(request->client));
        ip_set_port(&key.client, 0);
    }
    for (unsigned i = 0; i < count; i++) {
        key.address = addresses[i];
        if (ip_equal(&key.address, &client->local)) {
            struct session session = view(lane_state, endpoint->core, &key);
            session_would_loop(&session, &key.address, &client->local);
            continue;
        }

        struct table_entry *entry = table_find(&lane_state->one_way_sockets, &key, sizeof key);
        struct shared_socket *socket = entry ? CONTAINER_OF(entry, struct shared_socket, entry)
                                             : open_socket(lane_state, endpoint->core, &key);
        if (socket && socket->watch.fd >= 0)
            return socket;
    }
    return NULL;
}

/* It counts as a session that has finished at once. */
static void count_sent(const struct shared_socket *socket, struct route_stats *route,
                       const union ip *client, size_t size)
{
    struct server_shared *shared = socket->lane_state->shared;

    socket->key.upstream->opened++;
    if (route)
        route->opened++;
    counter_add(&socket->counters->opened, 1);
    counter_add(&socket->counters->closed[CLOSE_FINISHED], 1);
    counter_add(&socket->counters->datagrams[SIDE_CLIENT], 1);
    counter_add(&socket->counters->bytes[SIDE_CLIENT], size);
    if (censuses_are_listening(&shared->censuses))
        censuses_note(&shared->censuses, (struct census_sample){.client = client,
                                                                .id = CENSUS_NEW_ID,
                                                                .bytes[SIDE_CLIENT] = size});
    if (!shared->log_sessions || !socket->core->log_sessions)
        return;

    struct session session = view(socket->lane_state, socket->core, &socket->key);
    session.id = ++shared->last_session_id & INT64_MAX;
    session.client = *client;
    session.route = route;
    session.bytes[SIDE_CLIENT] = size;
    session_log_ended(&session, CLOSE_FINISHED);
}

static bool forward(struct listener *listener, const struct udp_key *key, size_t route,
                    struct datagram_run *datagram)
{
    struct lane_state *lane_state = listener->lane_state;
    const struct endpoint *endpoint = listener->serving.endpoint;
    struct upstream_group *group = endpoint->groups[route];
    struct balance_request request = {group_settings(group), udp_key_client(key),
                                      listener->serving.port_offset, true,
                                      lane_now_ms(lane_state->lane)};
    struct shared_socket *socket = NULL;
    struct tried tried = {0};
    bool has_upstream = false;

    for (struct upstream *upstream; !socket && (upstream = group_choose(group, &request, &tried));
         upstream_leave(upstream)) {
        has_upstream = true;
        socket = find_socket(listener, key, group, &request, upstream);
    }
    if (!has_upstream)
        admission_refuse(lane_state, endpoint->core, PROTOCOL_UDP, REFUSAL_NO_UPSTREAM,
                         request.client);
    if (!socket)
        return false;

    struct proxy_header header = udp_key_header(key);
    if (!endpoint->core->keep_tos)
        datagram->tos = 0;
    udp_tx_add(lane_state->udp_tx, &socket->path, datagram,
               request.settings->send_proxy ? &header : NULL);
    count_sent(socket, endpoint_route_stats(endpoint, route), request.client, datagram->size);
    return true;
}

bool one_way_send(struct listener *listener, const struct udp_key *key, size_t route,
                  struct datagram_run datagram)
{
    struct lane_state *lane_state = listener->lane_state;
    struct admission admission;

    if (!admission_allows(lane_state, listener->serving.endpoint, &admission, PROTOCOL_UDP,
                          &key->peer, udp_key_client(key)))
        return false;

    bool is_over_rate =
        admission.source &&
        !udp_keep_to_rate(&admission,
                          stats_counters(admission.core->stats, lane_state->index, PROTOCOL_UDP),
                          lane_now_ms(lane_state->lane), &datagram);
    admission_release_source(lane_state, &admission);
    if (!is_over_rate && admission.core->bandwidth->is_capped)
        is_over_rate = !udp_keep_to_bandwidth(lane_state, admission.core, udp_key_client(key),
                                              SIDE_CLIENT, &datagram);
    return is_over_rate || forward(listener, key, route, &datagram);
}
