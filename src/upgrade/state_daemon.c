#include "upgrade/state_daemon.h"

#include "base/text.h"
#include "daemon/internal.h"

#include <unistd.h>

void format_save(struct parcel *parcel)
{
    size_t start = pack_record(parcel, RECORD_FORMAT);

    pack_number(parcel, STATE_FORMAT);
    pack_text(parcel, PACKAGE_VERSION);
    pack_record_end(parcel, start);
}

bool format_load(struct parcel *parcel, char version[VERSION_BYTES])
{
    struct unpacker all = unpack(parcel);
    struct unpacker record;

    if (!unpack_record(&all, RECORD_FORMAT, &record) ||
        unpack_number(&record, UINT32_MAX) != STATE_FORMAT)
        return false;
    text_escape(version, VERSION_BYTES, unpack_text(&record));
    return true;
}

void daemon_save(struct daemon *daemon, struct parcel *parcel)
{
    const struct vitals *vitals = &daemon->vitals;
    size_t start = pack_record(parcel, RECORD_DAEMON);

    pack_number(parcel, (uint64_t)getpid());
    pack_number(parcel, (uint64_t)vitals->started);
    pack_number(parcel, vitals->server->last_session_id);
    pack_number(parcel, vitals->reloads_succeeded);
    pack_number(parcel, vitals->reloads_failed);
    pack_number(parcel, vitals->upgrades_succeeded);
    pack_number(parcel, vitals->upgrades_failed);
    pack_record_end(parcel, start);

    LIST_EACH (link, &daemon->predecessors.all) {
        const struct predecessor *predecessor = CONTAINER_OF(link, struct predecessor, link);
        start = pack_record(parcel, RECORD_PREDECESSOR);
        pack_number(parcel, (uint64_t)predecessor->pid);
        pack_text(parcel, predecessor->version);
        pack_number(parcel, predecessor->sessions);
        pack_fd(parcel, predecessor->channel.fd);
        pack_record_end(parcel, start);
    }
}

struct predecessor *daemon_load(struct daemon *daemon, struct parcel *parcel,
                                const char *old_version)
{
    struct vitals *vitals = &daemon->vitals;
    struct unpacker all = unpack(parcel);
    struct unpacker record;

    while (unpack_record(&all, RECORD_PREDECESSOR, &record)) {
        pid_t pid = (pid_t)unpack_number(&record, INT32_MAX);
        const char *version = unpack_text(&record);
        unsigned sessions = (unsigned)unpack_number(&record, UINT32_MAX);
        int channel = unpack_fd(&record);
        if (!unpack_expect(&record, channel >= 0) ||
            !predecessors_add(&daemon->predecessors, channel, pid, version, sessions))
            return NULL;
    }
    all = unpack(parcel);
    if (!unpack_expect(&all, unpack_record(&all, RECORD_DAEMON, &record)))
        return NULL;
    pid_t old_pid = (pid_t)unpack_number(&record, INT32_MAX);
    vitals->started = (time_t)unpack_number(&record, INT64_MAX);
    vitals->server->last_session_id = unpack_number(&record, INT64_MAX);
    vitals->reloads_succeeded = unpack_number(&record, INT64_MAX);
    vitals->reloads_failed = unpack_number(&record, INT64_MAX);
    vitals->upgrades_succeeded = unpack_number(&record, INT64_MAX - 1) + 1;
    vitals->upgrades_failed = unpack_number(&record, INT64_MAX);
    return predecessors_add(&daemon->predecessors, HANDOVER_FD, old_pid, old_version, 0);
}
