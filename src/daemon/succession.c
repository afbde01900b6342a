#include "daemon/succession.h"

#include "base/text.h"
#include "daemon/protocol.h"
#include "daemon/state.h"
#include "net/courier.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool succession_is_expected(void)
{
    return getenv(HANDOVER_VARIABLE);
}

void succession_refuse(const char *reasons, int status)
{
    struct parcel parcel = {0};

    pack_text(&parcel, reasons);
    courier_send(HANDOVER_FD, MESSAGE_FAILED, &parcel);
    _exit(status);
}

static _Noreturn void give_up(const char *what, const char *cause)
{
    succession_refuse(text_line("%s%s%s", what, cause ? ": " : "", cause ? cause : ""),
                      EXIT_FAILURE);
}

static void say(enum message type, struct parcel *parcel)
{
    if (courier_send(HANDOVER_FD, type, parcel) < 0)
        _exit(EXIT_FAILURE);
    parcel_clear(parcel);
}

static const char *with_remedy(const char *cause)
{
    return strcmp(cause, strerror(EMFILE)) == 0
               ? "out of descriptors; raise the limit (LimitNOFILE, ulimit -n)"
               : cause;
}

/* Nothing is served yet, so the lane may block. The old process keeps the time. */
static void hear(enum message wanted, struct parcel *parcel)
{
    parcel_clear(parcel);
    int type = courier_receive(HANDOVER_FD, parcel);
    if (type != (int)wanted)
        give_up("the new process cannot take the state",
                with_remedy(strerror(type < 0 ? -type : EBADMSG)));
}

static void check(const struct handover *handover)
{
    if (handover->failure)
        give_up("the new process cannot take the state", with_remedy(handover->failure));
    if (handover->parcel.failed)
        give_up("the new process finds the state malformed", NULL);
}

static void greet(struct succession *succession)
{
    struct parcel *parcel = &succession->handover.parcel;

    fcntl(HANDOVER_FD, F_SETFD, FD_CLOEXEC);
    pack_number(parcel, STATE_FORMAT);
    pack_number(parcel, STATE_FORMAT);
    pack_text(parcel, PACKAGE_VERSION);
    say(MESSAGE_HELLO, parcel);

    hear(MESSAGE_LISTENERS, parcel);
    struct unpacker all = unpack(parcel);
    struct unpacker record;
    if (!unpack_record(&all, RECORD_FORMAT, &record) ||
        unpack_number(&record, UINT32_MAX) != STATE_FORMAT)
        give_up("the new process does not know the state's format", NULL);
    text_escape(succession->old_version, sizeof succession->old_version, unpack_text(&record));
}

void succession_offer(struct parcel *parcel)
{
    size_t start = pack_record(parcel, RECORD_FORMAT);

    pack_number(parcel, STATE_FORMAT);
    pack_text(parcel, PACKAGE_VERSION);
    pack_record_end(parcel, start);
}

void succession_save(struct daemon *daemon, struct parcel *parcel)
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

static struct predecessor *add_predecessor(struct daemon *daemon, int channel, pid_t pid,
                                           const char *version, unsigned sessions)
{
    struct predecessor *added =
        predecessors_add(&daemon->predecessors, channel, pid, version, sessions);

    if (!added)
        give_up("the new process is out of memory", NULL);
    return added;
}

static void load_daemon(struct daemon *daemon, struct parcel *parcel)
{
    struct vitals *vitals = &daemon->vitals;
    struct unpacker all = unpack(parcel);
    struct unpacker record;

    while (unpack_record(&all, RECORD_PREDECESSOR, &record)) {
        pid_t pid = (pid_t)unpack_number(&record, INT32_MAX);
        const char *version = unpack_text(&record);
        unsigned sessions = (unsigned)unpack_number(&record, UINT32_MAX);
        int channel = unpack_fd(&record);
        if (unpack_expect(&record, channel >= 0))
            add_predecessor(daemon, channel, pid, version, sessions);
    }
    all = unpack(parcel);
    if (!unpack_expect(&all, unpack_record(&all, RECORD_DAEMON, &record)))
        return;
    daemon->succession.old =
        add_predecessor(daemon, HANDOVER_FD, (pid_t)unpack_number(&record, INT32_MAX),
                        daemon->succession.old_version, 0);
    vitals->started = (time_t)unpack_number(&record, INT64_MAX);
    vitals->server->last_session_id = unpack_number(&record, INT64_MAX);
    vitals->reloads_succeeded = unpack_number(&record, INT64_MAX);
    vitals->reloads_failed = unpack_number(&record, INT64_MAX);
    vitals->upgrades_succeeded = unpack_number(&record, INT64_MAX - 1) + 1;
    vitals->upgrades_failed = unpack_number(&record, INT64_MAX);
}

static void on_stepped(struct task *task)
{
    branch_finish(&CONTAINER_OF(task, struct succession, stepped)->step);
}

static void on_released(struct task *task)
{
    branch_finish(&CONTAINER_OF(task, struct succession, released)->release);
}

/* Returns the task that ends the step. */
static struct task *begin_step(struct succession *succession)
{
    branch_begin(&succession->step, &succession->coroutine, NULL);
    return &succession->stepped;
}

static void run(struct coroutine *coroutine)
{
    struct daemon *daemon = CONTAINER_OF(coroutine, struct daemon, succession.coroutine);
    struct succession *succession = &daemon->succession;
    struct handover *handover = &succession->handover;
    struct problem problem;

    COROUTINE (coroutine) {
        greet(succession);
        handover_accept(handover, begin_step(succession));
        check(handover);
        if (daemon_apply(daemon, daemon->config, NULL, &problem) < 0)
            give_up(problem.text, NULL);
        AWAIT_ALL_OF(coroutine);

        say(MESSAGE_PREPARED, &(struct parcel){0});
        hear(MESSAGE_STATE, &handover->parcel);
        load_daemon(daemon, &handover->parcel);
        handover_restore(handover, begin_step(succession));
        AWAIT_ALL_OF(coroutine);
        check(handover);

        say(MESSAGE_COMMIT, &(struct parcel){0});
        succession->under_way = false;
        handover_resume(handover->server, begin_step(succession));
        branch_begin(&succession->release, coroutine, NULL);
        succession->old->heard = &succession->released;
        predecessors_listen(&daemon->predecessors);
        AWAIT_ALL_OF(coroutine);

        handover_clear(handover);
        daemon->ready.run(&daemon->ready);
    }
}

void succession_start(struct daemon *daemon)
{
    daemon->succession = (struct succession){
        .under_way = true,
        .stepped.run = on_stepped,
        .released.run = on_released,
        .handover.server = daemon->vitals.server,
    };
    coroutine_start(&daemon->succession.coroutine, run);
}
