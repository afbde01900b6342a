#include "upgrade/old_process.h"

#include "base/text.h"
#include "daemon/internal.h"
#include "upgrade/spawn.h"
#include "upgrade/state_daemon.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

enum {
    REPORT_MS = 1000
};

static struct daemon *daemon_of(struct upgrade *upgrade)
{
    return CONTAINER_OF(upgrade, struct daemon, upgrade);
}

/* Frees `reasons`, which are escaped lines, or NULL when out of memory. */
static void report_failure(struct daemon *daemon, struct control_client *client, char *reasons)
{
    control_log_failure("upgrade", reasons);
    counter_add(&daemon->info.upgrades_failed, 1);
    if (client)
        control_fail(client, "upgrade", reasons);
    free(reasons);
}

static void prepare(struct job *job)
{
    struct upgrade *upgrade = CONTAINER_OF(job, struct upgrade, job);

    upgrade->ok =
        successor_prepare(&upgrade->successor, upgrade->arguments, &upgrade->handover.message);
}

static void commit(struct job *job)
{
    struct upgrade *upgrade = CONTAINER_OF(job, struct upgrade, job);

    upgrade->ok = successor_commit(&upgrade->successor, &upgrade->handover.message);
}

static void on_job_done(struct job *job)
{
    branch_finish(&CONTAINER_OF(job, struct upgrade, job)->step.branch);
}

static void begin_job(struct upgrade *upgrade, void (*work)(struct job *job))
{
    upgrade->ok = false;
    upgrade->job = (struct job){.work = work, .done = on_job_done};
    if (executor_submit(upgrade->executor, daemon_of(upgrade)->lane, &upgrade->job) == 0)
        step_begin(&upgrade->step, &upgrade->coroutine);
    else
        upgrade->successor.reasons = text_line("cannot start a thread");
}

static void send_session_count(struct upgrade *upgrade, unsigned count)
{
    uint32_t word = htonl(count);

    send(upgrade->successor.channel, &word, sizeof word, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void on_stop_request(struct watch *watch, uint32_t events)
{
    struct daemon *daemon = CONTAINER_OF(watch, struct daemon, upgrade.stop_request);

    (void)events;
    watch_stop(daemon->lane, watch);
    daemon_stop(daemon);
}

/* It is tried again with each report, should it fail. */
static void watch_for_stop_request(struct daemon *daemon)
{
    if (!watch_is_active(&daemon->upgrade.stop_request) && !daemon->info.draining)
        watch_start(daemon->lane, &daemon->upgrade.stop_request, EPOLLRDHUP, on_stop_request);
}

static void report(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, upgrade.report);

    send_session_count(&daemon->upgrade, server_session_count(daemon->info.server));
    watch_for_stop_request(daemon);
    timer_start(daemon->lane, timer, REPORT_MS, report);
}

static void finish_hand_off(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;
    const struct successor *successor = &upgrade->successor;
    unsigned moved = upgrade->handover.moved;
    unsigned kept = server_session_count(daemon->info.server) - moved;
    char result[256];

    snprintf(result, sizeof result,
             "upgraded to version %s, pid %d: moved %u session%s in a pause of %.1f ms; %u stay%s "
             "behind",
             successor->version, successor->pid, moved, moved == 1 ? "" : "s",
             (double)(uv_hrtime() - upgrade->paused_ns) / 1e6, kept, kept == 1 ? "s" : "");
    upgrade->stage = UPGRADE_DONE;
    notifier_stop(&daemon->notifier);
    sd_notifyf(0, "MAINPID=%d", successor->pid);
    send_session_count(upgrade, kept);
    log_line(LOG_LEVEL_INFO, "%s", result);
    if (upgrade->client)
        control_say(upgrade->client, true, "%s", result);

    predecessors_disconnect(&daemon->predecessors);
    handover_release(daemon->info.server);
    daemon_linger(daemon);
    timer_start(daemon->lane, &upgrade->report, REPORT_MS, report);
    upgrade->stop_request.fd = successor->channel;
    watch_for_stop_request(daemon);
    if (daemon->info.draining)
        successor_signal(successor, SIGTERM);
}

static void roll_back(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;
    char *reasons = upgrade->successor.reasons;

    upgrade->successor.reasons = NULL;
    if (daemon->info.draining) {
        free(reasons);
        reasons = text_line("the daemon is stopping");
    }
    successor_close(&upgrade->successor);
    predecessors_listen(&daemon->predecessors);
    upgrade->stage = UPGRADE_NONE;
    report_failure(daemon, upgrade->client, reasons);
}

static void run(struct coroutine *coroutine)
{
    struct upgrade *upgrade = CONTAINER_OF(coroutine, struct upgrade, coroutine);
    struct daemon *daemon = daemon_of(upgrade);
    struct handover *handover = &upgrade->handover;

    COROUTINE (coroutine) {
        format_save(&handover->message);
        handover_offer(handover);
        begin_job(upgrade, prepare);
        AWAIT_ALL_OF(coroutine);

        if (upgrade->ok) {
            upgrade->paused_ns = uv_hrtime();
            handover_pause(handover, step_begin(&upgrade->step, coroutine));
            AWAIT_ALL_OF(coroutine);
            predecessors_pause(&daemon->predecessors);
            daemon_save(daemon, &handover->message);
            begin_job(upgrade, commit);
            AWAIT_ALL_OF(coroutine);
        }

        if (upgrade->ok) {
            finish_hand_off(daemon);
        } else {
            successor_signal(&upgrade->successor, SIGKILL);
            handover_resume(handover->server, step_begin(&upgrade->step, coroutine));
            AWAIT_ALL_OF(coroutine);
            roll_back(daemon);
        }
        handover_clear(handover);
        if (daemon->info.draining)
            daemon_stop(daemon);
        reload_resume(daemon);
    }
}

/* Returns why not, or NULL. */
static const char *open_or_refuse(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;
    const char *why = daemon->info.draining ? "the daemon is stopping" : spawn_refusal();

    if (why)
        return why;
    int error = upgrade->executor ? 0 : executor_create(1, 1, &upgrade->executor);
    if (!error)
        error = successor_open(&upgrade->successor);
    return error ? strerror(-error) : NULL;
}

void upgrade_begin_if_wanted(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;

    if (upgrade->stage != UPGRADE_WANTED)
        return;
    const char *why = open_or_refuse(daemon);
    if (why) {
        upgrade->stage = UPGRADE_NONE;
        report_failure(daemon, upgrade->client, text_line("%s", why));
        return;
    }
    upgrade->stage = UPGRADE_RUNNING;
    upgrade->handover.server = daemon->info.server;
    daemon->reload.busy = true;
    log_line(LOG_LEVEL_INFO, "upgrading to %s", spawn_path());
    coroutine_start(&upgrade->coroutine, run);
}

const char *upgrade_busy_reason(const struct upgrade *upgrade)
{
    if (upgrade->stage == UPGRADE_DONE)
        return "this process has been replaced; try again";
    return upgrade->stage == UPGRADE_NONE ? NULL : "an upgrade is in progress; try again";
}

void upgrade_request(struct daemon *daemon, struct control_client *client)
{
    const char *why = upgrade_busy_reason(&daemon->upgrade);

    if (why) {
        report_failure(daemon, client, text_line("%s", why));
        return;
    }
    daemon->upgrade.stage = UPGRADE_WANTED;
    daemon->upgrade.client = client;
    if (!daemon->reload.busy)
        reload_resume(daemon);
}

bool upgrade_interrupt(struct upgrade *upgrade)
{
    if (upgrade->stage == UPGRADE_RUNNING)
        successor_interrupt(&upgrade->successor);
    return upgrade->stage == UPGRADE_RUNNING;
}

void upgrade_close(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;

    if (upgrade->stage != UPGRADE_DONE)
        return;
    timer_cancel(daemon->lane, &upgrade->report);
    watch_stop(daemon->lane, &upgrade->stop_request);
    successor_close(&upgrade->successor);
}
