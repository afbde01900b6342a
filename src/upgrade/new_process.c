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

bool new_process_is_expected(void)
{
    return getenv(HANDOVER_VARIABLE);
}

void new_process_refuse(const char *reasons, int status)
{
    struct wire_message message = {0};

    pack_text(&message, reasons);
    wire_send(HANDOVER_FD, MESSAGE_FAILED, &message);
    _exit(status);
}

static _Noreturn void give_up(const char *what, const char *cause)
{
    new_process_refuse(text_line("%s%s%s", what, cause ? ": " : "", cause ? cause : ""),
                       EXIT_FAILURE);
}

static void say(enum message type, struct wire_message *message)
{
    if (wire_send(HANDOVER_FD, type, message) < 0)
        _exit(EXIT_FAILURE);
    wire_clear(message);
}

static _Noreturn void refuse_state(int error)
{
    give_up("the new process cannot take the state",
            error == -EMFILE ? "out of descriptors; " FD_BUDGET_REMEDY : strerror(-error));
}

/* Nothing is served yet, so the lane may block. The old process keeps the time. */
static void hear(enum message wanted, struct wire_message *message)
{
    wire_clear(message);
    int type = wire_receive(HANDOVER_FD, message);
    if (type != (int)wanted)
        refuse_state(type < 0 ? type : -EBADMSG);
}

static void check(const struct handover *handover)
{
    if (handover->error)
        refuse_state(handover->error);
    if (handover->message.failed)
        give_up("the new process finds the state malformed", NULL);
}

static void greet(struct new_process *new_process)
{
    struct wire_message *message = &new_process->handover.message;

    fcntl(HANDOVER_FD, F_SETFD, FD_CLOEXEC);
    pack_number(message, STATE_FORMAT);
    pack_number(message, STATE_FORMAT);
    pack_text(message, PACKAGE_VERSION);
    say(MESSAGE_HELLO, message);

    hear(MESSAGE_LISTENERS, message);
    if (!format_load(message, new_process->old_version))
        give_up("the new process does not know the state's format", NULL);
}

static void stop_waiting(struct timer *timer)
{
    branch_finish(&CONTAINER_OF(timer, struct new_process, timeout)->release.branch);
}

static void run(struct coroutine *coroutine)
{
    struct daemon *daemon = CONTAINER_OF(coroutine, struct daemon, new_process.coroutine);
    struct new_process *new_process = &daemon->new_process;
    struct handover *handover = &new_process->handover;
    struct error_text error_text;

    COROUTINE (coroutine) {
        greet(new_process);
        handover_accept(handover, step_begin(&new_process->step, coroutine));
        check(handover);
        if (daemon_apply(daemon, daemon->config, NULL, &error_text) < 0)
            give_up(error_text.text, NULL);
        AWAIT_ALL_OF(coroutine);

        say(MESSAGE_PREPARED, &(struct wire_message){0});
        hear(MESSAGE_STATE, &handover->message);
        new_process->old = daemon_load(daemon, &handover->message, new_process->old_version);
        if (!new_process->old && !handover->message.failed)
            handover->error = -ENOMEM;
        handover_restore(handover, step_begin(&new_process->step, coroutine));
        AWAIT_ALL_OF(coroutine);
        check(handover);

        say(MESSAGE_COMMIT, &(struct wire_message){0});
        new_process->under_way = false;
        handover_resume(handover->server, step_begin(&new_process->step, coroutine));
        new_process->old->heard = step_begin(&new_process->release, coroutine);
        timer_start(daemon->lane, &new_process->timeout, RELEASE_MS, stop_waiting);
        predecessors_listen(&daemon->predecessors);
        AWAIT_ALL_OF(coroutine);

        timer_cancel(daemon->lane, &new_process->timeout);
        handover_clear(handover);
        daemon->ready.run(&daemon->ready);
    }
}

void new_process_start(struct daemon *daemon)
{
    daemon->new_process = (struct new_process){
        .under_way = true,
        .handover.server = daemon->info.server,
    };
    coroutine_start(&daemon->new_process.coroutine, run);
}
