#include "server/server.h"

#include "offload/offload.h"
#include "server/binding.h"
#include "server/internal.h"
#include "server/monitoring.h"
#include "server/queued_client.h"
#include "server/rebind.h"

#include <errno.h>
#include <stdio.h>

void server_allow_busy_poll(struct server *server, bool allowed)
{
    for (unsigned i = 0; i < server->lane_count; i++)
        lane_allow_busy_poll(server->lane_states[i]->lane, allowed);
}

unsigned server_session_count(const struct server *server)
{
    unsigned count = 0;

    for (unsigned i = 0; i < server->lane_count; i++)
        count += server->lane_states[i]->load;
    return count;
}

unsigned server_lane_count(const struct server *server)
{
    return server->lane_count;
}

struct lane_status server_lane_status(const struct server *server, unsigned index)
{
    const struct lane_state *lane_state = server->lane_states[index];

    return (struct lane_status){lane_state->load, lane_busy_ns(lane_state->lane)};
}

struct server_shared *server_shared(struct server *server)
{
    return &server->shared;
}

struct task *server_on_loss(struct server *server)
{
    return &server->on_loss;
}

struct lane *server_lane(const struct server *server)
{
    return server->lane_states[0]->lane;
}

const struct endpoint_table *server_current_endpoints(const struct server *server)
{
    return server->endpoints;
}

struct endpoint_table *server_endpoints(struct server *server)
{
    pthread_mutex_lock(&server->endpoints_lock);
    struct endpoint_table *table = endpoint_table_hold(server->endpoints);
    pthread_mutex_unlock(&server->endpoints_lock);
    return table;
}

/* The review waits until the change is applied, and so until frozen sessions are thawed. */
static void commit_endpoints(struct server *server)
{
    const struct endpoint_table *table = server->endpoints;
    bool wants_offload = false;

    for (size_t i = 0; i < table->count; i++) {
        struct endpoint *endpoint = table->endpoints[i];

        registry_commit(endpoint->upstreams, endpoint->config, &server->on_loss);
        queued_clients_adopt(endpoint);
        wants_offload |= endpoint->config->offload;
        bandwidth_set(endpoint->core->bandwidth, endpoint->config->bandwidth);
        server->review_wanted |= registry_closes_sessions(endpoint->upstreams);
    }
    if (wants_offload)
        server_shared_enable_offload(&server->shared);
}

void server_set_endpoints(struct server *server, struct endpoint_table *table)
{
    struct endpoint_table *previous = server->endpoints;

    pthread_mutex_lock(&server->endpoints_lock);
    server->endpoints = table;
    pthread_mutex_unlock(&server->endpoints_lock);
    server->shared.quotas.sole = table->configured == 1 ? table->endpoints[0]->core->share : NULL;
    commit_endpoints(server);
    endpoint_table_release(previous);
}

static bool apply_on_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    struct server *server = foreach->server;

    LIST_EACH (link, &server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (binding->standby && binding->standby->lane_state == lane_state)
            listener_apply(binding->standby);
        for (unsigned i = 0; i < binding->listener_count; i++)
            if (binding->listeners[i].lane_state == lane_state)
                listener_apply(&binding->listeners[i]);
    }
    if (server->has_frozen)
        server->sessions.notify(lane_state,
                                server->handed_over ? SESSIONS_HAND_OVER : SESSIONS_THAW);
    if (server->stage != SERVER_SERVING && !lane_state->draining) {
        lane_state->draining = true;
        server->sessions.notify(lane_state, SESSIONS_DRAIN);
    }
    return true;
}

static bool review_on_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    foreach->server->sessions.notify(lane_state, SESSIONS_REVIEW);
    return true;
}

static void review_if_wanted(struct server *server)
{
    enum server_stage last_stage = server->handed_over ? SERVER_DRAINING : SERVER_SERVING;

    if (!server->review_wanted || server->review.under_way || server->stage > last_stage)
        return;
    server->review_wanted = false;
    foreach_lane_start(&server->review, server);
}

static void on_loss(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, on_loss);

    server->review_wanted = true;
    review_if_wanted(server);
}

static bool cut_on_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    foreach->server->sessions.notify(lane_state, SESSIONS_CUT);
    return lane_state->load == 0; /* which waits for those on their way here, too */
}

static bool close_on_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    channel_close(lane_state->accepted);
    pipe_pool_clear(&lane_state->pipes);
    socket_pool_clear(&lane_state->tcp_sockets);
    socket_pool_clear(&lane_state->udp_sockets);
    foreach->server->sessions.release_udp(lane_state);
    return true;
}

static void closed(struct foreach_lane *foreach)
{
    blocklist_close(&foreach->server->shared.blocklist);
    lane_post(server_lane(foreach->server), foreach->server->stopped);
}

/* An inherited socket could not be had again, so it stays for a later reload to use. */
static void close_retired(struct server *server)
{
    LIST_EACH (link, &server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (binding_is_retired(binding) && (!binding->inherited_as || server->stopped))
            binding_close(binding);
    }
}

static void withdraw(struct server *server, enum server_stage stage)
{
    server->stage = stage;
    LIST_EACH (link, &server->bindings) {
        struct listener_target *wanted = &CONTAINER_OF(link, struct binding, link)->wanted;
        if (wanted->endpoint || server->handed_over || stage == SERVER_DRAINED)
            listener_target_set(wanted, (struct listener_target){0});
    }
    foreach_lane_start(&server->apply, server);
}

/* Takes the next step, whatever it is that has changed. */
static void advance(struct server *server)
{
    if (server->held || server->apply.under_way || server->cut.under_way ||
        server->review.under_way || server->stage == SERVER_CLOSING)
        return;
    review_if_wanted(server);
    if (server->review.under_way)
        return;
    close_retired(server);
    if (server->applied)
        lane_post(server_lane(server), server->applied);
    server->applied = NULL;
    if (!server->stopped)
        return;

    if (server->stage == SERVER_SERVING) {
        withdraw(server, SERVER_DRAINING);
    } else if (server->stage == SERVER_DRAINED) {
        server->stage = SERVER_CLOSING;
        foreach_lane_start(&server->close, server);
    } else if (server_session_count(server) == 0 && server->holds == 0) {
        monitoring_replace(server, NULL);
        withdraw(server, SERVER_DRAINED);
    } else if (server->cut_wanted) {
        server->cut_wanted = false;
        foreach_lane_start(&server->cut, server);
    } else if (server->monitor) {
        monitoring_narrow(server);
    }
}

static void advance_after_foreach(struct foreach_lane *foreach)
{
    foreach->server->has_frozen = false;
    advance(foreach->server);
}

static void reviewed(struct foreach_lane *foreach)
{
    review_if_wanted(foreach->server);
    advance(foreach->server);
}

static void advance_on_request(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, advance);

    server->advance_posted = false;
    advance(server);
}

void server_request_advance(struct server *server)
{
    if (!atomic_exchange(&server->advance_posted, true))
        lane_post(server_lane(server), &server->advance);
}

static void on_prepared(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, prepared);

    if (server->instead_of_serving) {
        lane_post(server_lane(server), server->instead_of_serving);
        return;
    }
    server->held = false;
    foreach_lane_start(&server->apply, server);
}

int server_create(const struct server_setup *setup, struct server **server)
{
    unsigned lane_count = setup->lane_count;
    struct server *created = calloc(1, sizeof *created + lane_count * sizeof(struct lane_state *));
    if (!created)
        return -ENOMEM;

    created->first_session_lane = lane_count > 1;
    created->advance.run = advance_on_request;
    created->prepared.run = on_prepared;
    created->apply = (struct foreach_lane){.visit = apply_on_lane, .finish = advance_after_foreach};
    created->on_loss.run = on_loss;
    created->review = (struct foreach_lane){.visit = review_on_lane, .finish = reviewed};
    created->cut = (struct foreach_lane){.visit = cut_on_lane, .finish = advance_after_foreach};
    created->close = (struct foreach_lane){.visit = close_on_lane, .finish = closed};
    bool has_shared = server_shared_init(&created->shared, lane_count, setup->executor);
    offload_remove_leftovers();
    created->sessions = setup->sessions;
    created->control = setup->control;
    created->metrics = setup->metrics;
    pthread_mutex_init(&created->endpoints_lock, NULL);
    list_init(&created->bindings);

    for (unsigned i = 0; i < lane_count; i++) {
        created->lane_states[created->lane_count++] =
            lane_state_create(created, setup->lanes[i], i);
        if (!created->lane_states[i] || !has_shared) {
            server_destroy(created);
            return -ENOMEM;
        }
    }
    *server = created;
    return 0;
}

void server_destroy(struct server *server)
{
    if (!server)
        return;
    for (unsigned i = 0; i < server->lane_count; i++)
        lane_state_destroy(server->lane_states[i]);
    endpoint_table_release(server->endpoints);
    server_shared_clear(&server->shared);
    pthread_mutex_destroy(&server->endpoints_lock);
    free(server);
}

int server_inherit(struct server *server, int fd, const char *name)
{
    struct binding *binding;
    int error = binding_inherit(
        server, &(struct inherited_sockets){.fds = &fd, .count = 1, .name = name}, &binding);

    if (!error)
        binding->listeners[0].backlog_untuned = true;
    return error;
}

static bool is_transparent(const struct endpoint_config *endpoint)
{
    for (size_t i = 0; i < endpoint->route_count; i++)
        if (endpoint->routes[i].settings->transparent)
            return true;
    return false;
}

static bool lacks_capability(const struct config *config, struct error_text *error_text)
{
    size_t i = 0;

    while (i < config->endpoint_count && !is_transparent(config->endpoints[i]))
        i++;
    if (i == config->endpoint_count || !socket_forbids_foreign_sources())
        return false;
    snprintf(
        error_text->text, sizeof error_text->text,
        "endpoint \"%s\": transparent needs the capability CAP_NET_RAW; copy the drop-in "
        "transparent.conf from /usr/share/doc/arknetd/examples to "
        "/etc/systemd/system/arknetd.service.d, run systemctl daemon-reload, and restart arknetd",
        config->endpoints[i]->name);
    return true;
}

int server_apply(struct server *server, const struct config *config, struct task *applied,
                 struct error_text *error_text)
{
    if (lacks_capability(config, error_text))
        return -EPERM;

    struct endpoint_table *table =
        endpoint_table_create(config, server->endpoints, &server->shared);
    if (!table) {
        *error_text = (struct error_text){"out of memory"};
        return -ENOMEM;
    }
    struct monitor *monitor = monitoring_create(server, config, table, error_text);
    int error = monitor ? rebind_all(server, config, table, error_text) : -ENOMEM;
    if (error) {
        monitor_destroy(monitor);
        endpoint_table_release(table);
        return error;
    }
    monitoring_replace(server, monitor);
    server_set_endpoints(server, table);

    server->shared.log_sessions = config->log_sessions;
    server->applied = applied;
    server->held = true;
    monitor_start(monitor, &server->prepared);
    return 0;
}

void server_stop_checks(struct server *server)
{
    server->shared.is_stopping = true;
    monitoring_replace(server, NULL);
}

void server_drain(struct server *server, struct task *stopped)
{
    if (!server->handed_over)
        server_stop_checks(server);
    if (server->held)
        on_prepared(&server->prepared);
    server->stopped = stopped;
    server->shared.drain_started_ms = lane_now_ms(server_lane(server));
    advance(server);
}

void server_cut(struct server *server)
{
    server->cut_wanted = true;
    advance(server);
}

struct list *server_bindings(struct server *server)
{
    return &server->bindings;
}

struct lane_state *server_session_lane(const struct server *server, unsigned number)
{
    return server->lane_states[server->first_session_lane + number % server_session_lanes(server)];
}

void server_hold_bindings(struct server *server)
{
    server->held = true;
}

void server_standby(struct server *server, struct task *prepared)
{
    server->instead_of_serving = prepared;
}

void server_resume(struct server *server, struct task *applied)
{
    if (server->instead_of_serving)
        LIST_EACH (link, &server->bindings)
            binding_grow(CONTAINER_OF(link, struct binding, link));
    server->instead_of_serving = NULL;
    commit_endpoints(server);
    server->has_frozen = true;
    server->applied = applied;
    on_prepared(&server->prepared);
}

void server_hand_over(struct server *server)
{
    server->held = false;
    server->handed_over = true;
    server->shared.is_predecessor = true;
    server->has_frozen = true;
    LIST_EACH (link, &server->bindings)
        socket_file_disown(&CONTAINER_OF(link, struct binding, link)->file);
}
