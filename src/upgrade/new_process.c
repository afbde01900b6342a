#include "upgrade/new_process.h"

#include "base/text.h"
#include "daemon/internal.h"
#include "upgrade/state_daemon.h"
#include "upgrade/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    RELEASE_MS = 3000
};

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

static _Noreturn void refuse_state(int error)
{
    give_up("the new process cannot take the state",
            error == -EMFILE ? "out of descriptors; " BUDGET_REMEDY : strerror(-error));
}

/* Nothing is served yet, so the lane may block. The old process keeps the time. */
static void hear(enum message wanted, struct parcel *parcel)
{
    parcel_clear(parcel);
    int type = courier_receive(HANDOVER_FD, parcel);
    if (type != (int)wanted)
        refuse_state(type < 0 ? type : -EBADMSG);
}

static void check(const struct handover *handover)
{
    if (handover->error)
        refuse_state(handover->error);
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
    if (!format_load(parcel, succession->old_version))
        give_up("the new process does not know the state's format", NULL);
}

static void stop_waiting(struct timer *timer)
{
    branch_finish(&CONTAINER_OF(timer, struct succession, patience)->release.branch);
}

static void run(struct coroutine *coroutine)
{
    struct daemon *daemon = CONTAINER_OF(coroutine, struct daemon, succession.coroutine);
    struct succession *succession = &daemon->succession;
    struct handover *handover = &succession->handover;
    struct problem problem;

    COROUTINE (coroutine) {
        greet(succession);
        handover_accept(handover, step_begin(&succession->step, coroutine));
        check(handover);
        if (daemon_apply(daemon, daemon->config, NULL, &problem) < 0)
            give_up(problem.text, NULL);
        AWAIT_ALL_OF(coroutine);

        say(MESSAGE_PREPARED, &(struct parcel){0});
        hear(MESSAGE_STATE, &handover->parcel);
        succession->old = daemon_load(daemon, &handover->parcel, succession->old_version);
        if (!succession->old && !handover->parcel.failed)
            handover->error = -ENOMEM;
        handover_restore(handover, step_begin(&succession->step, coroutine));
        AWAIT_ALL_OF(coroutine);
        check(handover);

        say(MESSAGE_COMMIT, &(struct parcel){0});
        succession->under_way = false;
        handover_resume(handover->server, step_begin(&succession->step, coroutine));
        succession->old->heard = step_begin(&succession->release, coroutine);
        timer_start(daemon->lane, &succession->patience, RELEASE_MS, stop_waiting);
        predecessors_listen(&daemon->predecessors);
        AWAIT_ALL_OF(coroutine);

        timer_cancel(daemon->lane, &succession->patience);
        handover_clear(handover);
        daemon->ready.run(&daemon->ready);
    }
}

void succession_start(struct daemon *daemon)
{
    daemon->succession = (struct succession){
        .under_way = true,
        .handover.server = daemon->vitals.server,
    };
    coroutine_start(&daemon->succession.coroutine, run);
}
