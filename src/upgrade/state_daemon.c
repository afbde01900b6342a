#include "upgrade/state.h"

#include "base/text.h"

#include <unistd.h>

void format_save(struct wire_message *message)
{
    size_t start = pack_record(message, RECORD_FORMAT);

    pack_number(message, STATE_FORMAT);
    pack_text(message, PACKAGE_VERSION);
    pack_record_end(message, start);
}

bool format_load(struct handover *handover, char version[VERSION_BYTES])
{
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;

    if (!unpack_record(&all, RECORD_FORMAT, &record))
        return false;
    handover->format = (unsigned)unpack_number(&record, UINT32_MAX);
    if (handover->format < STATE_FORMAT_OLDEST || handover->format > STATE_FORMAT)
        return false;
    text_escape(version, VERSION_BYTES, unpack_text(&record));
    return true;
}

void daemon_save(struct handover *handover)
{
    struct wire_message *message = &handover->message;
    const struct daemon_stats *stats = handover->stats;
    size_t start = pack_record(message, RECORD_DAEMON);

    pack_number(message, (uint64_t)getpid());
    pack_number(message, (uint64_t)stats->started);
    pack_number(message, server_shared(handover->server)->last_session_id);
    pack_number(message, stats->reloads_succeeded);
    pack_number(message, stats->reloads_failed);
    pack_number(message, stats->upgrades_succeeded);
    pack_number(message, stats->upgrades_failed);
    pack_record_end(message, start);

    LIST_EACH (link, &handover->predecessors->all) {
        const struct predecessor *predecessor = CONTAINER_OF(link, struct predecessor, link);
        start = pack_record(message, RECORD_PREDECESSOR);
        pack_number(message, (uint64_t)predecessor->pid);
        pack_text(message, predecessor->version);
        pack_number(message, predecessor->sessions);
        pack_fd(message, predecessor->channel.fd);
        pack_record_end(message, start);
    }
}

struct predecessor *daemon_load(struct handover *handover, const char *old_version)
{
    struct wire_message *message = &handover->message;
    struct daemon_stats *stats = handover->stats;
    struct wire_reader all = unpack(message);
    struct wire_reader record;

    while (unpack_record(&all, RECORD_PREDECESSOR, &record)) {
        pid_t pid = (pid_t)unpack_number(&record, INT32_MAX);
        const char *version = unpack_text(&record);
        unsigned sessions = (unsigned)unpack_number(&record, UINT32_MAX);
        int channel = unpack_fd(&record);
        if (!unpack_expect(&record, channel >= 0) ||
            !predecessors_add(handover->predecessors, channel, pid, version, sessions))
            return NULL;
    }
    all = unpack(message);
    if (!unpack_expect(&all, unpack_record(&all, RECORD_DAEMON, &record)))
        return NULL;
    pid_t old_pid = (pid_t)unpack_number(&record, INT32_MAX);
    if (!unpack_expect(&record, old_pid > 0))
        return NULL;
    stats->started = (time_t)unpack_number(&record, INT64_MAX);
    server_shared(handover->server)->last_session_id = unpack_number(&record, INT64_MAX);
    stats->reloads_succeeded = unpack_number(&record, INT64_MAX);
    stats->reloads_failed = unpack_number(&record, INT64_MAX);
    stats->upgrades_succeeded = unpack_number(&record, INT64_MAX - 1) + 1;
    stats->upgrades_failed = unpack_number(&record, INT64_MAX);
    return predecessors_add(handover->predecessors, HANDOVER_FD, old_pid, old_version, 0);
}
