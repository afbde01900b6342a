#include "upgrade/state.h"

#include "server/binding.h"

#include <errno.h>

enum {
    GROUP_MAX = BOUND_LANES
};

void bindings_save(struct handover *handover)
{
    struct wire_message *message = &handover->message;
    unsigned number = 0;

    LIST_EACH (link, server_bindings(handover->server)) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        size_t start = pack_record(message, RECORD_BINDING);

        pack_number(message, binding->spec.reuseport);
        pack_number(message, binding->spec.is_private);
        pack_text(message, binding->inherited_as);
        pack_number(message, binding->file.device);
        pack_number(message, binding->file.inode);
        pack_number(message, binding->listener_count);
        for (unsigned i = 0; i < binding->listener_count; i++) {
            binding->listeners[i].number = number++;
            pack_fd(message, binding->listeners[i].watch.fd);
        }
        pack_record_end(message, start);
    }
}

static void load_binding(struct handover *handover, struct wire_reader *record)
{
    struct inherited_sockets inherited = {0};
    struct binding *binding;
    int fds[GROUP_MAX];

    inherited.reuseport = unpack_flag(record);
    inherited.is_private = unpack_flag(record);
    inherited.name = unpack_text(record);
    inherited.device = (dev_t)unpack_number(record, UINT64_MAX);
    inherited.inode = (ino_t)unpack_number(record, UINT64_MAX);
    inherited.count = (unsigned)unpack_number(record, inherited.reuseport ? GROUP_MAX : 1);
    inherited.fds = fds;
    for (unsigned i = 0; i < inherited.count; i++) {
        fds[i] = unpack_fd(record);
        unpack_expect(record, fds[i] >= 0);
    }
    if (!unpack_expect(record, inherited.count > 0))
        return;

    int error = binding_inherit(handover->server, &inherited, &binding);
    if (!unpack_expect(record, error != -ESOCKTNOSUPPORT))
        return;
    if (error)
        handover->error = error;
    for (unsigned i = 0; i < inherited.count && !error; i++)
        handover->listeners[handover->listener_count++] = &binding->listeners[i];
}

void bindings_load(struct handover *handover)
{
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;

    handover->listeners = calloc(wire_fd_count(&handover->message) + 1, sizeof(struct listener *));
    if (!handover->listeners)
        handover->error = -ENOMEM;
    while (!handover->error && unpack_record(&all, RECORD_BINDING, &record))
        load_binding(handover, &record);
}

void listener_save(struct wire_message *message, const struct listener *listener)
{
    size_t start = pack_record(message, RECORD_LISTENER);

    pack_number(message, listener->number);
    pack_number(message, listener->backlog_untuned);
    pack_number(message, listener->proxied);
    pack_number(message, listener->overflows);
    pack_record_end(message, start);
}

void listeners_load(struct handover *handover, struct lane_state *lane_state)
{
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;

    while (unpack_record(&all, RECORD_LISTENER, &record)) {
        uint64_t number = unpack_number(&record, UINT32_MAX);
        if (!unpack_expect(&record, number < handover->listener_count) ||
            handover->listeners[number]->lane_state != lane_state)
            continue;
        struct listener *listener = handover->listeners[number];
        listener->backlog_untuned = unpack_flag(&record);
        listener->proxied = unpack_flag(&record);
        listener->overflows = (uint32_t)unpack_number(&record, UINT32_MAX);
    }
}
