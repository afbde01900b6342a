#include "upgrade/freeze.h"

#include "server/binding.h"
#include "server/endpoint_table.h"
#include "session/tcp/setup.h"
#include "upgrade/state.h"

void handover_clear(struct handover *handover)
{
    for (size_t i = 0; i < handover->endpoint_count; i++) {
        endpoint_release(handover->endpoints[i].endpoint);
        endpoint_core_release(handover->endpoints[i].opposite);
    }
    free(handover->endpoints);
    free(handover->listeners);
    free(handover->goes_on);
    wire_clear(&handover->message);
    *handover = (struct handover){.server = handover->server,
                                  .predecessors = handover->predecessors,
                                  .stats = handover->stats};
}

void handover_offer(struct handover *handover)
{
    server_hold_bindings(handover->server);
    format_save(&handover->message);
    bindings_save(handover);
}

static bool successor_can_take(const struct handover *handover, const struct session *session)
{
    return session->kind != &setup_kind ||
           (handover->goes_on &&
            handover->goes_on[endpoint_table_position(server_current_endpoints(handover->server),
                                                      session_endpoint(session)->name)]);
}

static bool pause_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    struct handover *handover = CONTAINER_OF(foreach, struct handover, foreach);

    LIST_EACH (link, server_bindings(handover->server)) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (binding->standby && binding->standby->lane_state == lane_state)
            listener_pause(binding->standby);
        for (unsigned i = 0; i < binding->listener_count; i++) {
            if (binding->listeners[i].lane_state != lane_state)
                continue;
            listener_pause(&binding->listeners[i]);
            listener_save(&handover->message, &binding->listeners[i]);
            held_save(&handover->message, &binding->listeners[i]);
        }
    }
    partial_hellos_save(&handover->message, lane_state);
    LIST_EACH (link, &lane_state->sessions) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        if (session->kind->catch_up)
            session->kind->catch_up(session);
    }
    LIST_EACH (link, &lane_state->sessions) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        if (!successor_can_take(handover, session) || !session->kind->freeze(session))
            continue;
        session_save(&handover->message, session);
        handover->moved++;
    }

    return true;
}

static void paused(struct foreach_lane *foreach)
{
    struct handover *handover = CONTAINER_OF(foreach, struct handover, foreach);

    endpoints_save(handover);
    predecessors_pause(handover->predecessors);
    daemon_save(handover);
    blocks_save(handover);
    handover->done->run(handover->done);
}

void handover_pause(struct handover *handover, struct task *done)
{
    endpoint_names_load(handover);
    handover->done = done;
    handover->foreach = (struct foreach_lane){.visit = pause_lane, .finish = paused};
    foreach_lane_start(&handover->foreach, handover->server);
}

void handover_accept(struct handover *handover, struct task *prepared)
{
    server_standby(handover->server, prepared);
    bindings_load(handover);
}

static bool restore_lane(struct foreach_lane *foreach, struct lane_state *lane_state)
{
    struct handover *handover = CONTAINER_OF(foreach, struct handover, foreach);

    listeners_load(handover, lane_state);
    sessions_load(handover, lane_state);

    return true;
}

static void restored(struct foreach_lane *foreach)
{
    struct handover *handover = CONTAINER_OF(foreach, struct handover, foreach);

    handover->done->run(handover->done);
}

void handover_restore(struct handover *handover, struct task *done)
{
    endpoints_load(handover);
    blocks_load(handover);
    handover->done = done;
    handover->foreach = (struct foreach_lane){.visit = restore_lane, .finish = restored};
    foreach_lane_start(&handover->foreach, handover->server);
}
