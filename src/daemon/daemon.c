#include "daemon/daemon.h"

#include "daemon/internal.h"
#include "daemon/systemd.h"
#include "net/system_limits.h"
#include "runtime/clock.h"
#include "server/shared.h"
#include "session/session.h"
#include "session/tcp/setup.h"
#include "session/udp/dispatch.h"
#include "session/udp/evict.h"
#include "session/udp/one_way.h"
#include "upgrade/stop_signal.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    DESCRIPTORS_MIN = 16,
    JOBS_MAX =
        2 * (QUOTA_HANDSHAKES + QUOTA_RESERVE) + 64 /* so that a flood leaves room for commands */
};

int daemon_apply(struct daemon *daemon, struct config *config, struct task *applied,
                 struct error_text *error_text)
{
    bool starts_http = config->metrics && !http_is_running(&daemon->http);

    if (starts_http && !http_start(&daemon->http, &daemon->info)) {
        *error_text = (struct error_text){"metrics: cannot start the thread that serves them"};
        return -EAGAIN;
    }
    int error = server_apply(daemon->info.server, config, applied, error_text);
    if (error) {
        if (starts_http)
            http_stop(&daemon->http, false);
        return error;
    }
    daemon->config = config;
    server_allow_busy_poll(daemon->info.server, config->io.busy_poll);
    log_set_level(config->log_level);
    log_set_format(config->log_format);
    if (config->warnings)
        log_lines(LOG_LEVEL_WARNING, config->warnings);
    return 0;
}

static void on_stopped(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, stopped);

    daemon->finished = true;
    timer_cancel(daemon->lane, &daemon->drain_deadline);
    signals_stop(&daemon->signals);
    heap_trim_stop(&daemon->heap_trim);
    notifier_stop(&daemon->notifier);
    /* The service goes on, so those who asked just before an upgrade get their answers. */
    if (daemon->info.draining)
        control_close(&daemon->control);
    io_pool_release(daemon->pool);
}

/* systemd would end the predecessors' sessions as soon as this process had gone. */
static void on_server_stopped(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, stopped);

    old_process_close(&daemon->old_process);
    task->run = on_stopped;
    predecessors_await(&daemon->predecessors, task);
}

static void cut_sessions(struct daemon *daemon, const char *cause)
{
    unsigned count = server_session_count(daemon->info.server);

    if (count > 0)
        log_line(LOG_LEVEL_WARNING, "%s: ending %u sessions", cause, count);
    server_cut(daemon->info.server);
    predecessors_disconnect(&daemon->predecessors);
}

static void on_drain_deadline(struct timer *timer)
{
    cut_sessions(CONTAINER_OF(timer, struct daemon, drain_deadline), "drain_timeout has passed");
}

static void on_linger_deadline(struct timer *timer)
{
    cut_sessions(CONTAINER_OF(timer, struct daemon, drain_deadline), "linger_timeout has passed");
}

/* A deadline that is set already stays, if it is the earlier one. */
static void drain(struct daemon *daemon, uint64_t limit_ms, void (*on_deadline)(struct timer *))
{
    uint64_t due_ms = daemon->drain_deadline.due_ms;

    if (limit_ms > 0 && (due_ms == 0 || lane_now_ms(daemon->lane) + limit_ms < due_ms))
        timer_start(daemon->lane, &daemon->drain_deadline, limit_ms, on_deadline);
    if (daemon->server_draining)
        return;
    daemon->server_draining = true;
    daemon->stopped.run = on_server_stopped;
    server_drain(daemon->info.server, &daemon->stopped);
}

/* Drains, for no longer than drain_timeout. Calling it again changes nothing. */
static void daemon_stop(struct daemon *daemon)
{
    daemon->info.draining = true;
    notifier_now(&daemon->notifier);
    if (old_process_interrupt(&daemon->old_process))
        return;
    predecessors_stop(&daemon->predecessors);
    drain(daemon, daemon->config->drain_ms, on_drain_deadline);
    server_stop_checks(daemon->info.server);
    if (daemon->signalled_twice) {
        old_process_hurry(&daemon->old_process);
        cut_sessions(daemon, "told again to stop");
    }
}

static void on_stop_signal(struct daemon *daemon, int number, pid_t sender)
{
    /* systemd signals every process, so what the old one passes on may be the same request. */
    bool passed_on = sender > 0 && sender == daemon->new_process.old_pid;
    bool *seen = passed_on ? &daemon->signalled_by_old_process : &daemon->signalled;

    new_process_interrupt(&daemon->new_process);
    if (!daemon->signalled && !daemon->signalled_by_old_process) {
        if (daemon->old_process.stage != UPGRADE_DONE)
            sd_notify(0, "STOPPING=1");
        log_line(LOG_LEVEL_INFO, "stopping on SIG%s, with %u sessions open", sigabbrev_np(number),
                 server_session_count(daemon->info.server));
    }
    daemon->signalled_twice |= *seen;
    *seen = true;
    daemon_stop(daemon);
}

static void request_upgrade(struct control *control, struct control_client *client)
{
    struct daemon *daemon = CONTAINER_OF(control, struct daemon, control);

    if (old_process_request(&daemon->old_process, client) && !daemon->reload.busy)
        reload_resume(daemon);
}

static void request_reload(struct control *control, struct control_client *client)
{
    reload_request(CONTAINER_OF(control, struct daemon, control), client);
}

static void report_upgrade(struct old_process *old, void *client, bool ok, const char *text)
{
    (void)old;
    if (!ok) {
        control_log_failure("upgrade", text);
        if (client)
            control_fail(client, "upgrade", text);
        return;
    }
    log_line(LOG_LEVEL_INFO, "%s", text);
    if (client)
        control_say(client, true, "%s", text);
}

static void on_upgrade_ended(struct old_process *old)
{
    struct daemon *daemon = CONTAINER_OF(old, struct daemon, old_process);

    if (old->stage == UPGRADE_DONE) {
        if (!old->stops_successor)
            notifier_stop(&daemon->notifier);
        drain(daemon, daemon->config->linger_ms, on_linger_deadline);
    }
    if (daemon->info.draining)
        daemon_stop(daemon);
    reload_resume(daemon);
}

static void stop_with_successor(struct old_process *old)
{
    daemon_stop(CONTAINER_OF(old, struct daemon, old_process));
}

static int apply_in_new_process(struct new_process *new_process, struct error_text *error_text)
{
    struct daemon *daemon = CONTAINER_OF(new_process, struct daemon, new_process);

    return daemon_apply(daemon, daemon->config, NULL, error_text);
}

void daemon_connect_parts(struct daemon *daemon)
{
    static const struct old_process_handlers handlers = {report_upgrade, on_upgrade_ended,
                                                         stop_with_successor};
    struct handover handover = {
        .server = daemon->info.server,
        .predecessors = &daemon->predecessors,
        .stats = &daemon->info.stats,
    };

    predecessors_init(&daemon->predecessors, daemon->lane,
                      &server_shared(daemon->info.server)->quotas);
    reload_init(&daemon->reload);
    daemon->info.predecessors = &daemon->predecessors;
    daemon->old_process.handlers = &handlers;
    daemon->old_process.executor = daemon->reconfigurer;
    daemon->old_process.handover = handover;
    daemon->new_process = (struct new_process){
        .apply = apply_in_new_process, .ready = &daemon->ready, .handover = handover};
    daemon->control = (struct control){
        .lane = daemon->lane,
        .info = &daemon->info,
        .old_process = &daemon->old_process,
        .reload = request_reload,
        .upgrade = request_upgrade,
    };
    control_init(&daemon->control);
}

static void on_signal(struct signals *signals, int number, pid_t sender)
{
    struct daemon *daemon = CONTAINER_OF(signals, struct daemon, signals);

    if (number == SIGHUP)
        reload_request(daemon, NULL);
    else if (number == SIGUSR2)
        request_upgrade(&daemon->control, NULL);
    else
        on_stop_signal(daemon, number, sender);
}

static void on_ready(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, ready);
    const struct config *config = daemon->config;

    if (!daemon->info.draining) {
        log_line(LOG_LEVEL_INFO,
                 "version %s is ready: endpoints %zu, model %s, lanes %u, threads %u",
                 PACKAGE_VERSION, config->endpoint_count, config_model_names[config->io.model],
                 config->io.lanes, config->io.threads);
        sd_notify(0, "READY=1");
    }
    if (!daemon->finished) {
        notifier_start(&daemon->notifier, &daemon->info);
        heap_trim_start(&daemon->heap_trim, daemon->info.server, daemon->executor);
    }
    reload_resume(daemon);
}

static void report_failure(unsigned lanes, int error)
{
    char line[256];

    snprintf(line, sizeof line, "cannot start %u lanes: %s%s\n", lanes, strerror(-error),
             error == -EMFILE ? "; raise the descriptor limit, or lower io.lanes" : "");
    if (new_process_is_expected())
        new_process_refuse(line, EXIT_FAILURE);
    log_lines(LOG_LEVEL_ERROR, line);
}

static void start(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, start);
    struct error_text error_text;

    int error = signals_start(&daemon->signals, daemon->lane, on_signal);
    if (error) {
        report_failure(daemon->config->io.lanes, error);
        daemon_stop(daemon);
        return;
    }
    daemon->exit_status = EXIT_SUCCESS;
    if (stop_signal_is_pending())
        return;
    daemon->ready.run = on_ready;
    if (new_process_is_expected()) {
        new_process_start(&daemon->new_process);
        return;
    }
    systemd_inherit_sockets(daemon->info.server);
    if (daemon_apply(daemon, daemon->config, &daemon->ready, &error_text) < 0) {
        log_line(LOG_LEVEL_ERROR, "%s", error_text.text);
        daemon->exit_status = EXIT_FAILURE;
        daemon_stop(daemon);
    }
}

static int create_server(struct daemon *daemon)
{
    unsigned count = daemon->config->io.lanes;
    struct lane **lanes = calloc(count, sizeof(struct lane *));

    if (!lanes)
        return -ENOMEM;
    for (unsigned i = 0; i < count; i++)
        lanes[i] = io_pool_lane(daemon->pool, i);
    struct server_setup setup = {
        .lanes = lanes,
        .lane_count = count,
        .sessions = {setup_start, udp_serve, udp_evict, one_way_close_all, session_notify_all},
        .executor = daemon->executor,
        .control = &daemon->control.service,
        .metrics = &daemon->http.service,
    };
    int error = server_create(&setup, &daemon->info.server);
    free(lanes);
    if (!error)
        daemon_connect_parts(daemon);
    return error;
}

static int build(struct daemon *daemon)
{
    static const enum io_model models[] = {
        [CONFIG_MODEL_SINGLE] = IO_MODEL_SINGLE,
        [CONFIG_MODEL_SHARED] = IO_MODEL_SHARED,
        [CONFIG_MODEL_POOL] = IO_MODEL_POOL,
    };
    const struct io_config *io = &daemon->config->io;

    /* libuv aborts if it cannot have its first few. */
    if (sysconf(_SC_OPEN_MAX) < DESCRIPTORS_MIN)
        return -EMFILE;
    int error = io_pool_create(models[io->model], io->lanes, io->threads, &daemon->pool);
    if (error)
        return error;
    daemon->lane = io_pool_lane(daemon->pool, 0);

    error = signals_open(&daemon->signals);
    if (!error)
        error = executor_create(io->workers, JOBS_MAX, &daemon->executor);
    if (!error)
        error = executor_create(1, 1, &daemon->reconfigurer);
    return error ? error : create_server(daemon);
}

static int serve(struct daemon *daemon)
{
    int error = io_pool_start(daemon->pool);

    if (error) {
        io_pool_release(daemon->pool);
    } else {
        daemon->start.run = start;
        lane_post(daemon->lane, &daemon->start);
    }
    io_pool_join(daemon->pool);
    return error;
}

static void destroy(struct daemon *daemon)
{
    executor_destroy(daemon->executor);
    executor_destroy(daemon->reconfigurer);
    http_stop(&daemon->http, !daemon->info.draining);
    server_destroy(daemon->info.server);
    io_pool_destroy(daemon->pool);
    signals_close(&daemon->signals);
    config_free(daemon->config);
}

int daemon_run(struct config *config, const char *path, char **arguments)
{
    struct daemon daemon = {
        .info = {.path = path,
                 .io = config->io,
                 .stats.started = time(NULL),
                 .started_ms = clock_now_ms()},
        .config = config,
        .signals.watch.fd = -1,
        .old_process.arguments = arguments,
        .exit_status = EXIT_FAILURE,
    };

    signals_block();
    signal(SIGPIPE, SIG_IGN); /* splice has no MSG_NOSIGNAL */
    descriptors_raise_limit();
    log_set_level(config->log_level);
    log_set_format(config->log_format);

    int error = log_start();
    bool logging = !error;
    if (!error)
        error = build(&daemon);
    if (!error)
        error = serve(&daemon);
    if (error)
        report_failure(config->io.lanes, error);
    destroy(&daemon);
    if (daemon.exit_status == EXIT_SUCCESS)
        log_line(LOG_LEVEL_INFO, "stopped");
    if (logging)
        log_stop();
    return daemon.exit_status;
}
