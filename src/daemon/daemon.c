#include "daemon/daemon.h"

#include "net/budget.h"
#include "runtime/io_pool.h"
#include "runtime/timer.h"
#include "session/server.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

static const int stop_signals[] = {SIGTERM, SIGINT};

/* Between the start of the threads and their join, it belongs to lane 0. */
struct daemon {
    struct config *config;
    struct io_pool *pool;
    struct lane *lane;
    struct server *server;
    uv_signal_t signals[ARRAY_LENGTH(stop_signals)];
    size_t signal_count;
    struct task start;
    struct task stopped;
    struct timer drain_deadline;
    bool stopping;
    int exit_status;
};

static void on_stopped(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, stopped);

    timer_cancel(daemon->lane, &daemon->drain_deadline);
    io_pool_release(daemon->pool);
}

static void cut_sessions(struct daemon *daemon, const char *cause)
{
    log_line(LOG_LEVEL_WARNING, "%s: ending %u sessions", cause,
             server_session_count(daemon->server));
    server_cut(daemon->server);
}

static void on_drain_deadline(struct timer *timer)
{
    cut_sessions(CONTAINER_OF(timer, struct daemon, drain_deadline), "drain_timeout has passed");
}

static void stop(struct daemon *daemon)
{
    daemon->stopping = true;
    daemon->stopped.run = on_stopped;
    if (daemon->config->drain_ms > 0)
        timer_start(daemon->lane, &daemon->drain_deadline, daemon->config->drain_ms,
                    on_drain_deadline);
    server_drain(daemon->server, &daemon->stopped);
}

static void on_stop_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->data;

    if (daemon->stopping) {
        cut_sessions(daemon, "told again to stop");
        return;
    }
    sd_notify(0, "STOPPING=1");
    log_line(LOG_LEVEL_INFO, "stopping on SIG%s, with %u sessions open", sigabbrev_np(number),
             server_session_count(daemon->server));
    stop(daemon);
}

static void start(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, start);
    const struct config *config = daemon->config;
    struct problem problem;

    /* A signal that was pending is handled before this task. */
    if (daemon->stopping) {
        daemon->exit_status = EXIT_SUCCESS;
        return;
    }
    if (server_start(daemon->server, config, &problem) < 0) {
        log_line(LOG_LEVEL_ERROR, "%s", problem.text);
        stop(daemon);
        return;
    }
    daemon->exit_status = EXIT_SUCCESS;
    log_line(LOG_LEVEL_INFO, "version %s is ready: endpoints %zu, model %s, lanes %u, threads %u",
             PACKAGE_VERSION, config->endpoint_count, config_model_name(config->io.model),
             config->io.lanes, config->io.threads);
    sd_notify(0, "READY=1");
}

static int create_server(struct daemon *daemon)
{
    unsigned count = daemon->config->io.lanes;
    struct lane **lanes = calloc(count, sizeof(struct lane *));

    if (!lanes)
        return -ENOMEM;
    for (unsigned i = 0; i < count; i++)
        lanes[i] = io_pool_lane(daemon->pool, i);
    int error = server_create(lanes, count, &daemon->server);
    free(lanes);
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

    int error = io_pool_create(models[io->model], io->lanes, io->threads, &daemon->pool);
    if (error)
        return error;
    daemon->lane = io_pool_lane(daemon->pool, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(stop_signals) && !error; i++) {
        uv_signal_t *handle = &daemon->signals[i];
        if ((error = uv_signal_init(lane_loop(daemon->lane), handle)))
            break;
        daemon->signal_count++;
        handle->data = daemon;
        error = uv_signal_start(handle, on_stop_signal, stop_signals[i]);
    }
    return error ? error : create_server(daemon);
}

/* Signals interrupt only this thread, and only while their handlers are in place. */
static void mask_signals(int how)
{
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(stop_signals); i++)
        sigaddset(&set, stop_signals[i]);
    pthread_sigmask(how, &set, NULL);
}

static int serve(struct daemon *daemon)
{
    int error = io_pool_start(daemon->pool);

    if (error) {
        io_pool_release(daemon->pool);
    } else {
        daemon->start.run = start;
        lane_post(daemon->lane, &daemon->start);
        mask_signals(SIG_UNBLOCK);
    }
    io_pool_join(daemon->pool);
    mask_signals(SIG_BLOCK);
    return error;
}

static void destroy(struct daemon *daemon)
{
    for (size_t i = 0; i < daemon->signal_count; i++)
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    server_destroy(daemon->server);
    io_pool_destroy(daemon->pool);
    config_release(daemon->config);
}

int daemon_run(struct config *config)
{
    struct daemon daemon = {.config = config, .exit_status = EXIT_FAILURE};

    mask_signals(SIG_BLOCK);
    signal(SIGPIPE, SIG_IGN); /* splice has no MSG_NOSIGNAL */
    budget_raise_limit();
    log_set_level(config->log_level);

    int error = log_start();
    bool logging = !error;
    if (!error)
        error = build(&daemon);
    if (!error)
        error = serve(&daemon);
    if (error)
        log_line(LOG_LEVEL_ERROR, "cannot start %u lanes: %s%s", config->io.lanes, strerror(-error),
                 error == -EMFILE ? "; raise the descriptor limit, or lower io.lanes" : "");
    destroy(&daemon);
    if (daemon.exit_status == EXIT_SUCCESS)
        log_line(LOG_LEVEL_INFO, "stopped");
    if (logging)
        log_stop();
    return daemon.exit_status;
}
