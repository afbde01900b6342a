/* Runs the load, and the upstream of --echo, on one lane: sharing a thread costs them least. */
#include "bench/report.h"
#include "config/load/load.h"
#include "net/socket.h"
#include "net/system_limits.h"
#include "runtime/context.h"
#include "server/server.h"
#include "session/session.h"
#include "session/tcp/setup.h"
#include "session/udp/dispatch.h"
#include "session/udp/evict.h"
#include "session/udp/one_way.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct bench {
    struct options options;
    struct run run;
    struct context *context;
    struct config *echo_config;
    struct server *echo;
    uv_signal_t interrupt;
    struct task start;
    struct task load;
    struct task finished;
    struct task stopped;
    bool ran;
};

static void on_interrupt(uv_signal_t *handle, int number)
{
    (void)number;
    run_interrupt(&CONTAINER_OF(handle, struct bench, interrupt)->run);
}

static void on_stopped(struct task *task)
{
    (void)task;
}

static void on_finished(struct task *task)
{
    struct bench *bench = CONTAINER_OF(task, struct bench, finished);

    uv_close((uv_handle_t *)&bench->interrupt, NULL);
    if (bench->echo) {
        server_drain(bench->echo, &bench->stopped);
        server_cut(bench->echo);
    }
}

static void load(struct task *task)
{
    struct bench *bench = CONTAINER_OF(task, struct bench, load);

    bench->ran = true;
    uv_signal_init(lane_loop(bench->run.lane), &bench->interrupt);
    uv_signal_start_oneshot(&bench->interrupt, on_interrupt, SIGINT);
    run_start(&bench->run);
}

static void start_echo(struct task *task)
{
    struct bench *bench = CONTAINER_OF(task, struct bench, start);
    struct error_text error_text;

    if (server_apply(bench->echo, bench->echo_config, &bench->load, &error_text) < 0)
        log_line(LOG_LEVEL_ERROR, "--echo: %s", error_text.text);
}

static int create_echo(struct bench *bench)
{
    struct config_arguments arguments = {
        .listen = bench->options.echo,
        .udp = bench->options.mode == MODE_UDP,
    };
    struct server_setup setup = {
        .lanes = &bench->run.lane,
        .lane_count = 1,
        .sessions = {setup_start, udp_serve, udp_evict, one_way_close_all, session_notify_all}};
    char *errors;

    int error = config_from_arguments(&arguments, &bench->echo_config, &errors);
    if (error == -EINVAL) {
        fputs(errors, stderr);
        free(errors);
    }
    return error ? error : server_create(&setup, &bench->echo);
}

static int measure(struct bench *bench)
{
    if (!bench->options.segment)
        socket_forgo_coalescing();

    int error = context_create(CONTEXT_DEDICATED, 1, NULL, &bench->context);

    if (!error) {
        bench->run.lane = context_lane(bench->context, 0);
        /* Busy-polling would treat a quicker server differently. */
        lane_allow_busy_poll(bench->run.lane, false);
        error = run_open(&bench->run);
    }
    if (!error && bench->options.echo)
        error = create_echo(bench);
    if (error) {
        log_line(LOG_LEVEL_ERROR, "cannot start: %s", strerror(-error));
        return EXIT_FAILURE;
    }
    lane_post(bench->run.lane, bench->echo ? &bench->start : &bench->load);
    context_run(bench->context);
    return bench->ran && report_results(&bench->run) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct bench bench = {
        .run = {.options = &bench.options, .finished = &bench.finished},
        .start.run = start_echo,
        .load.run = load,
        .finished.run = on_finished,
        .stopped.run = on_stopped,
    };

    log_set_program("arknet-bench");
    signal(SIGPIPE, SIG_IGN);
    descriptors_raise_limit();
    int status = options_parse(argc, argv, &bench.options);
    if (status < 0)
        status = measure(&bench);

    server_destroy(bench.echo);
    config_free(bench.echo_config);
    run_close(&bench.run);
    context_destroy(bench.context);
    options_clear(&bench.options);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_line(LOG_LEVEL_ERROR, "cannot write to standard output");
        return EXIT_FAILURE;
    }
    return status;
}
