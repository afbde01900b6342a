#include "daemon/reload.h"

#include "base/text.h"
#include "config/load/load.h"
#include "daemon/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* `reasons` are as for control_log_failure. */
static void note_failure(struct daemon *daemon, const char *reasons)
{
    control_log_failure("reload", reasons);
    counter_add(&daemon->vitals.reloads_failed, 1);
    daemon->vitals.last_reload_failed = true;
}

static void fail_with_lines(struct daemon *daemon, const char *reasons)
{
    note_failure(daemon, reasons);
    LIST_EACH (link, &daemon->reload.served) {
        list_remove(link);
        caller_fail(CONTAINER_OF(link, struct caller, waiting), "reload", reasons);
    }
}

static void fail(struct daemon *daemon, const char *reason)
{
    char *line = text_line("%s", reason);

    fail_with_lines(daemon, line);
    free(line);
}

static void succeed(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, reload.applied);
    size_t count = daemon->config->endpoint_count;

    log_line(LOG_LEVEL_INFO, "reloaded: endpoints %zu", count);
    counter_add(&daemon->vitals.reloads_succeeded, 1);
    daemon->vitals.last_reload_failed = false;
    LIST_EACH (link, &daemon->reload.served) {
        list_remove(link);
        caller_say(CONTAINER_OF(link, struct caller, waiting), true, "reloaded: endpoints %zu",
                   count);
    }
    pulse_now(&daemon->pulse);
    reload_resume(daemon);
}

/* A default that now comes out differently, because the CPUs changed, is not the file's doing. */
static const char *changed_io_key(const struct daemon *daemon, const struct config *config)
{
    const struct io_config *running = &daemon->vitals.io;
    const struct io_config *before = &daemon->config->io_written;
    const struct io_config *written = &config->io_written;

    if (config->io.model != running->model)
        return "model";
    if (written->threads != before->threads && config->io.threads != running->threads)
        return "threads";
    if (written->lanes != before->lanes && config->io.lanes != running->lanes)
        return "lanes";
    if (written->workers != before->workers && config->io.workers != running->workers)
        return "workers";
    return NULL;
}

static int apply(struct daemon *daemon, struct config *config, struct problem *problem)
{
    const char *key = changed_io_key(daemon, config);

    if (daemon->vitals.draining) {
        *problem = (struct problem){"the daemon is stopping"};
        return -ESHUTDOWN;
    }
    if (key) {
        snprintf(problem->text, sizeof problem->text,
                 "io.%s cannot change in a reload; set it back, or run arknetctl upgrade, which "
                 "applies it with no downtime",
                 key);
        return -EINVAL;
    }
    daemon->reload.applied.run = succeed;
    return daemon_apply(daemon, config, &daemon->reload.applied, problem);
}

static void load(struct job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reload.job);
    struct reload *reload = &daemon->reload;

    reload->config = NULL;
    reload->problems = NULL;
    config_load(daemon->vitals.path, &reload->config, &reload->problems);
}

static void loaded(struct job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reload.job);
    struct reload *reload = &daemon->reload;
    struct problem problem = {"out of memory"};

    if (reload->config && apply(daemon, reload->config, &problem) == 0)
        return;
    if (reload->problems)
        fail_with_lines(daemon, reload->problems);
    else
        fail(daemon, problem.text);
    config_free(reload->config);
    free(reload->problems);
    reload_resume(daemon);
}

static void begin(struct daemon *daemon)
{
    struct reload *reload = &daemon->reload;

    reload->wanted = false;
    LIST_EACH (link, &reload->waiting) {
        list_remove(link);
        list_insert(&reload->served, link);
    }
    if (daemon->vitals.draining)
        fail(daemon, "the daemon is stopping");
    else if (!daemon->vitals.path)
        fail(daemon, "arknetd was started with --listen, so there is no file to read");
    else if (executor_submit(daemon->executor, daemon->lane, &reload->job) < 0)
        fail(daemon, "no worker is free; try again");
    else
        reload->busy = true;
}

void reload_resume(struct daemon *daemon)
{
    struct reload *reload = &daemon->reload;

    reload->busy = false;
    if (reload->wanted)
        begin(daemon);
    if (!reload->busy)
        upgrade_begin_if_wanted(daemon);
}

void reload_init(struct reload *reload)
{
    *reload = (struct reload){.busy = true, .job = {.work = load, .done = loaded, .urgent = true}};
    list_init(&reload->waiting);
    list_init(&reload->served);
}

void reload_request(struct daemon *daemon, struct caller *caller)
{
    struct reload *reload = &daemon->reload;

    const char *why = upgrade_obstacle(&daemon->upgrade);
    if (why) {
        char *line = text_line("%s", why);
        note_failure(daemon, line);
        if (caller)
            caller_fail(caller, "reload", line);
        free(line);
        return;
    }
    if (caller)
        list_insert(&reload->waiting, &caller->waiting);
    reload->wanted = true;
    if (!reload->busy)
        reload_resume(daemon);
}
