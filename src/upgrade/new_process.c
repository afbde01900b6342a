#include "upgrade/new_process.h"

#include "base/text.h"
#include "net/system_limits.h"
#include "upgrade/state.h"
#include "upgrade/stop_signal.h"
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

static _Noreturn void refuse(const char *what, const char *cause)
{
    new_process_refuse(text_line("%s%s%s", what, cause ? ": " : "", cause ? cause : ""),
                       EXIT_FAILURE);
}

static void send_message(enum message_type type, struct wire_message *message)
{
    if (wire_send(HANDOVER_FD, type, message) < 0)
        _exit(EXIT_FAILURE);
    wire_clear(message);
}

static _Noreturn void refuse_state(int error)
{
    refuse("the new process cannot take the state",
           error == -EMFILE ? "out of descriptors; " DESCRIPTORS_REMEDY : strerror(-error));
}

/* Nothing is served yet, so the lane may block. The old process keeps the time. */
static void receive_message(enum message_type wanted, struct wire_message *message)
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
        refuse("the new process finds the state malformed", NULL);
}

static void exchange_versions(struct new_process *new_process)
{
    struct wire_message *message = &new_process->handover.message;

    fcntl(HANDOVER_FD, F_SETFD, FD_CLOEXEC);
    pack_number(message, STATE_FORMAT_OLDEST);
    pack_number(message, STATE_FORMAT);
    pack_text(message, PACKAGE_VERSION);
    send_message(MESSAGE_HELLO, message);

    receive_message(MESSAGE_LISTENERS, message);
    if (!format_load(&new_process->handover, new_process->old_version))
        refuse("the new process does not know the state's format", NULL);
}

void new_process_interrupt(const struct new_process *new_process)
{
    if (new_process_is_expected() && !new_process->old_pid)
        refuse("the new process was told to stop", NULL);
}

static void stop_waiting(struct timer *timer)
{
    branch_finish(&CONTAINER_OF(timer, struct new_process, timeout)->release.branch);
}

static void run(struct coroutine *coroutine)
{
    struct new_process *new_process = CONTAINER_OF(coroutine, struct new_process, coroutine);
    struct handover *handover = &new_process->handover;
    struct lane *lane = server_lane(handover->server);
    struct error_text error_text;

    COROUTINE (coroutine) {
        exchange_versions(new_process);
        handover_accept(handover, step_begin(&new_process->step, coroutine));
        check(handover);
        if (new_process->apply(new_process, &error_text) < 0)
            refuse(error_text.text, NULL);
        AWAIT_ALL_OF(coroutine);

        endpoint_names_save(handover);
        send_message(MESSAGE_PREPARED, &handover->message);
        receive_message(MESSAGE_STATE, &handover->message);
        new_process->old = daemon_load(handover, new_process->old_version);
        if (!new_process->old && !handover->message.failed)
            handover->error = -ENOMEM;
        handover_restore(handover, step_begin(&new_process->step, coroutine));
        AWAIT_ALL_OF(coroutine);
        check(handover);

        if (stop_signal_is_pending())
            new_process_interrupt(new_process);
        send_message(MESSAGE_COMMIT, &(struct wire_message){0});
        new_process->old_pid = new_process->old->pid;
        server_resume(handover->server, step_begin(&new_process->step, coroutine));
        new_process->old->first_report = step_begin(&new_process->release, coroutine);
        timer_start(lane, &new_process->timeout, RELEASE_MS, stop_waiting);
        predecessors_listen(handover->predecessors);
        AWAIT_ALL_OF(coroutine);

        timer_cancel(lane, &new_process->timeout);
        handover_clear(handover);
        new_process->ready->run(new_process->ready);
    }
}

void new_process_start(struct new_process *new_process)
{
    coroutine_start(&new_process->coroutine, run);
}
