#include "upgrade/state.h"

#include "server/binding.h"

#include <errno.h>

enum {
    GROUP_MOST = BOUND_LANES
};

void bindings_save(struct handover *handover)
{
    struct parcel *parcel = &handover->parcel;
    unsigned number = 0;

    LIST_EACH (link, &handover->server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        size_t start = pack_record(parcel, RECORD_BINDING);

        pack_number(parcel, binding->site.reuseport);
        pack_number(parcel, binding->site.is_private);
        pack_text(parcel, binding->inherited_as);
        pack_number(parcel, binding->file.device);
        pack_number(parcel, binding->file.inode);
        pack_number(parcel, binding->listener_count);
        for (unsigned i = 0; i < binding->listener_count; i++) {
            binding->listeners[i].number = number++;
            pack_fd(parcel, binding->listeners[i].watch.fd);
        }
        pack_record_end(parcel, start);
    }
}

static void load_binding(struct handover *handover, struct unpacker *record)
{
    struct bequest bequest = {0};
    struct binding *binding;
    int fds[GROUP_MOST];

    bequest.reuseport = unpack_flag(record);
    bequest.is_private = unpack_flag(record);
    bequest.name = unpack_text(record);
    bequest.device = (dev_t)unpack_number(record, UINT64_MAX);
    bequest.inode = (ino_t)unpack_number(record, UINT64_MAX);
    bequest.count = (unsigned)unpack_number(record, bequest.reuseport ? GROUP_MOST : 1);
    bequest.fds = fds;
    for (unsigned i = 0; i < bequest.count; i++) {
        fds[i] = unpack_fd(record);
        unpack_expect(record, fds[i] >= 0);
    }
    if (!unpack_expect(record, bequest.count > 0))
        return;

    int error = binding_inherit(handover->server, &bequest, &binding);
    if (!unpack_expect(record, error != -ESOCKTNOSUPPORT))
        return;
    if (error)
        handover->error = error;
    for (unsigned i = 0; i < bequest.count && !error; i++)
        handover->listeners[handover->listener_count++] = &binding->listeners[i];
}

void bindings_load(struct handover *handover)
{
    struct unpacker all = unpack(&handover->parcel);
    struct unpacker record;

    handover->listeners = calloc(parcel_fd_count(&handover->parcel) + 1, sizeof(struct listener *));
    if (!handover->listeners)
        handover->error = -ENOMEM;
    while (!handover->error && unpack_record(&all, RECORD_BINDING, &record))
        load_binding(handover, &record);
}

void listener_save(struct parcel *parcel, const struct listener *listener)
{
    size_t start = pack_record(parcel, RECORD_LISTENER);

    pack_number(parcel, listener->number);
    pack_number(parcel, listener->backlog_untuned);
    pack_number(parcel, listener->proxied);
    pack_number(parcel, listener->overflows);
    pack_record_end(parcel, start);
}

void listeners_load(struct handover *handover, struct shard *shard)
{
    struct unpacker all = unpack(&handover->parcel);
    struct unpacker record;

    while (unpack_record(&all, RECORD_LISTENER, &record)) {
        uint64_t number = unpack_number(&record, UINT32_MAX);
        if (!unpack_expect(&record, number < handover->listener_count) ||
            handover->listeners[number]->shard != shard)
            continue;
        struct listener *listener = handover->listeners[number];
        listener->backlog_untuned = unpack_flag(&record);
        listener->proxied = unpack_flag(&record);
        listener->overflows = (uint32_t)unpack_number(&record, UINT32_MAX);
    }
}
