#include "upgrade/old_process.h"

#include "base/log.h"
#include "base/text.h"
#include "session/block_sweep.h"
#include "upgrade/spawn.h"
#include "upgrade/stop_signal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    REPORT_MS = 1000
};

static struct lane *lane_of(const struct old_process *old)
{
    return server_lane(old->handover.server);
}

/* Frees `reasons`, which are escaped lines, or NULL when out of memory. */
static void report_failure(struct old_process *old, void *requester, char *reasons)
{
    counter_add(&old->handover.stats->upgrades_failed, 1);
    old->handlers->report(old, requester, false, reasons);
    free(reasons);
}

static void prepare(struct job *job)
{
    struct old_process *old = CONTAINER_OF(job, struct old_process, job);

    old->ok = successor_prepare(&old->successor, old->arguments, &old->handover.message);
}

static void commit(struct job *job)
{
    struct old_process *old = CONTAINER_OF(job, struct old_process, job);

    old->ok = successor_commit(&old->successor, &old->handover.message);
}

static void on_job_done(struct job *job)
{
    branch_finish(&CONTAINER_OF(job, struct old_process, job)->step.branch);
}

static void begin_job(struct old_process *old, void (*work)(struct job *job))
{
    old->ok = false;
    old->job = (struct job){.work = work, .done = on_job_done};
    if (executor_submit(old->executor, lane_of(old), &old->job) == 0)
        step_begin(&old->step, &old->coroutine);
    else
        old->successor.reasons = text_line("cannot start a thread");
}

static void send_session_count(struct old_process *old, unsigned count)
{
    uint32_t word = htonl(count);

    send(old->successor.channel, &word, sizeof word, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void free_sweep(struct block_sweep *sweep)
{
    free(sweep);
}

static void end_sessions_of(struct old_process *old, const struct cidr_block *source)
{
    struct block_sweep *sweep = malloc(sizeof *sweep);

    if (!sweep)
        return log_line(LOG_LEVEL_ERROR,
                        "cannot end the sessions of a blocked source: out of memory");
    *sweep = (struct block_sweep){.source = *source, .finish = free_sweep};
    block_sweep_start(sweep, old->handover.server);
}

/* The successor sends each source that it blocks, and asks for a stop by ending the stream. */
static void on_request(struct watch *watch, uint32_t events)
{
    struct old_process *old = CONTAINER_OF(watch, struct old_process, requests);
    struct cidr_block source;
    ssize_t size = recv(watch->fd, &source, sizeof source, MSG_DONTWAIT);

    (void)events;
    if (size == sizeof source)
        return end_sessions_of(old, &source);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    watch_stop(lane_of(old), watch);
    old->handlers->stop(old);
}

/* It is tried again with each report, should it fail. */
static void watch_for_requests(struct old_process *old)
{
    if (!watch_is_active(&old->requests) && !old->stopping)
        watch_start(lane_of(old), &old->requests, EPOLLIN, on_request);
}

static void report_sessions(struct timer *timer)
{
    struct old_process *old = CONTAINER_OF(timer, struct old_process, report);

    send_session_count(old, server_session_count(old->handover.server));
    watch_for_requests(old);
    timer_start(lane_of(old), timer, REPORT_MS, report_sessions);
}

/* systemd follows no new main process in a stop, so this one has to outlast the successor. */
static void stop_successor(struct old_process *old)
{
    const struct successor *successor = &old->successor;
    struct predecessors *awaited = old->handover.predecessors;
    int pidfd = fcntl(successor->pidfd, F_DUPFD_CLOEXEC, 0);

    successor_signal(successor, SIGTERM);
    if (pidfd >= 0 && !predecessors_add(awaited, pidfd, successor->pid, successor->version, 0))
        close(pidfd);
    predecessors_listen(awaited);
}

static void hand_over(struct old_process *old)
{
    const struct successor *successor = &old->successor;
    unsigned moved = old->handover.moved;
    unsigned kept = server_session_count(old->handover.server) - moved;
    char result[256];

    snprintf(result, sizeof result,
             "upgraded to version %s, pid %d: moved %u session%s in a pause of %.1f ms; %u stay%s "
             "behind",
             successor->version, successor->pid, moved, moved == 1 ? "" : "s",
             (double)(uv_hrtime() - old->paused_ns) / 1e6, kept, kept == 1 ? "s" : "");
    old->stage = UPGRADE_DONE;
    if (!old->stopping)
        sd_notifyf(0, "MAINPID=%d", successor->pid);
    /* Whoever has signalled this process by now took it for the service. */
    old->stops_successor = old->stopping || stop_signal_is_pending();
    send_session_count(old, kept);
    old->handlers->report(old, old->requester, true, result);

    predecessors_disconnect(old->handover.predecessors);
    server_hand_over(old->handover.server);
    timer_start(lane_of(old), &old->report, REPORT_MS, report_sessions);
    old->requests.fd = successor->channel;
    watch_for_requests(old);
    if (old->stops_successor)
        stop_successor(old);
}

static void roll_back(struct old_process *old)
{
    char *reasons = old->successor.reasons;

    old->successor.reasons = NULL;
    if (old->stopping) {
        free(reasons);
        reasons = text_line("the daemon is stopping");
    }
    successor_close(&old->successor);
    predecessors_listen(old->handover.predecessors);
    old->stage = UPGRADE_NONE;
    report_failure(old, old->requester, reasons);
}

static void run(struct coroutine *coroutine)
{
    struct old_process *old = CONTAINER_OF(coroutine, struct old_process, coroutine);
    struct handover *handover = &old->handover;

    COROUTINE (coroutine) {
        handover_offer(handover);
        begin_job(old, prepare);
        AWAIT_ALL_OF(coroutine);

        if (old->ok) {
            old->paused_ns = uv_hrtime();
            handover_pause(handover, step_begin(&old->step, coroutine));
            AWAIT_ALL_OF(coroutine);
            begin_job(old, commit);
            AWAIT_ALL_OF(coroutine);
        }

        if (old->ok) {
            hand_over(old);
        } else {
            successor_signal(&old->successor, SIGKILL);
            server_resume(handover->server, step_begin(&old->step, coroutine));
            AWAIT_ALL_OF(coroutine);
            roll_back(old);
        }
        handover_clear(handover);
        old->handlers->ended(old);
    }
}

/* Returns why not, or NULL. */
static const char *open_or_refuse(struct old_process *old)
{
    const char *why = old->stopping ? "the daemon is stopping" : spawn_refusal();

    if (why)
        return why;
    int error = successor_open(&old->successor);
    return error ? strerror(-error) : NULL;
}

bool old_process_begin(struct old_process *old)
{
    if (old->stage != UPGRADE_WANTED)
        return false;
    const char *why = open_or_refuse(old);
    if (why) {
        old->stage = UPGRADE_NONE;
        report_failure(old, old->requester, text_line("%s", why));
        return false;
    }
    old->stage = UPGRADE_RUNNING;
    log_line(LOG_LEVEL_INFO, "upgrading to %s", spawn_path());
    coroutine_start(&old->coroutine, run);
    return true;
}

const char *old_process_busy_reason(const struct old_process *old)
{
    if (old->stage == UPGRADE_DONE)
        return "this process has been replaced; try again";
    return old->stage == UPGRADE_NONE ? NULL : "an upgrade is in progress; try again";
}

bool old_process_request(struct old_process *old, void *requester)
{
    const char *why = old_process_busy_reason(old);

    if (why) {
        report_failure(old, requester, text_line("%s", why));
        return false;
    }
    old->stage = UPGRADE_WANTED;
    old->requester = requester;
    return true;
}

bool old_process_interrupt(struct old_process *old)
{
    old->stopping = true;
    if (old->stage == UPGRADE_RUNNING)
        successor_interrupt(&old->successor);
    return old->stage == UPGRADE_RUNNING;
}

void old_process_hurry(const struct old_process *old)
{
    /* Another SIGTERM would merge with the first, if that is still pending. */
    if (old->stops_successor)
        successor_signal(&old->successor, SIGINT);
}

void old_process_close(struct old_process *old)
{
    if (old->stage != UPGRADE_DONE)
        return;
    timer_cancel(lane_of(old), &old->report);
    watch_stop(lane_of(old), &old->requests);
    successor_interrupt(&old->successor);
}
