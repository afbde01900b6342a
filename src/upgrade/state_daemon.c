#include "upgrade/state_daemon.h"

#include "base/text.h"
#include "daemon/internal.h"

#include <unistd.h>

void format_save(struct wire_message *message)
{
    size_t start = pack_record(message, RECORD_FORMAT);

    pack_number(message, STATE_FORMAT);
    pack_text(message, PACKAGE_VERSION);
    pack_record_end(message, start);
}

bool format_load(struct wire_message *message, char version[VERSION_BYTES])
{
    struct wire_reader all = unpack(message);
    struct wire_reader record;

    if (!unpack_record(&all, RECORD_FORMAT, &record) ||
        unpack_number(&record, UINT32_MAX) != STATE_FORMAT)
        return false;
    text_escape(version, VERSION_BYTES, unpack_text(&record));
    return true;
}

void daemon_save(struct daemon *daemon, struct wire_message *message)
{
    const struct daemon_info *info = &daemon->info;
    size_t start = pack_record(message, RECORD_DAEMON);

    pack_number(message, (uint64_t)getpid());
    pack_number(message, (uint64_t)info->started);
    pack_number(message, info->server->last_session_id);
    pack_number(message, info->reloads_succeeded);
    pack_number(message, info->reloads_failed);
    pack_number(message, info->upgrades_succeeded);
    pack_number(message, info->upgrades_failed);
    pack_record_end(message, start);

    LIST_EACH (link, &daemon->predecessors.all) {
        const struct predecessor *predecessor = CONTAINER_OF(link, struct predecessor, link);
        start = pack_record(message, RECORD_PREDECESSOR);
        pack_number(message, (uint64_t)predecessor->pid);
        pack_text(message, predecessor->version);
        pack_number(message, predecessor->sessions);
        pack_fd(message, predecessor->channel.fd);
        pack_record_end(message, start);
    }
}

struct predecessor *daemon_load(struct daemon *daemon, struct wire_message *message,
                                const char *old_version)
{
    struct daemon_info *info = &daemon->info;
    struct wire_reader all = unpack(message);
    struct wire_reader record;

    while (unpack_record(&all, RECORD_PREDECESSOR, &record)) {
        pid_t pid = (pid_t)unpack_number(&record, INT32_MAX);
        const char *version = unpack_text(&record);
        unsigned sessions = (unsigned)unpack_number(&record, UINT32_MAX);
        int channel = unpack_fd(&record);
        if (!unpack_expect(&record, channel >= 0) ||
            !predecessors_add(&daemon->predecessors, channel, pid, version, sessions))
            return NULL;
    }
    all = unpack(message);
    if (!unpack_expect(&all, unpack_record(&all, RECORD_DAEMON, &record)))
        return NULL;
    pid_t old_pid = (pid_t)unpack_number(&record, INT32_MAX);
    info->started = (time_t)unpack_number(&record, INT64_MAX);
    info->server->last_session_id = unpack_number(&record, INT64_MAX);
    info->reloads_succeeded = unpack_number(&record, INT64_MAX);
    info->reloads_failed = unpack_number(&record, INT64_MAX);
    info->upgrades_succeeded = unpack_number(&record, INT64_MAX - 1) + 1;
    info->upgrades_failed = unpack_number(&record, INT64_MAX);
    return predecessors_add(&daemon->predecessors, HANDOVER_FD, old_pid, old_version, 0);
}
