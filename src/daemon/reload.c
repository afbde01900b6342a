#include "daemon/reload.h"

#include "base/text.h"
#include "config/load/load.h"
#include "daemon/internal.h"
#include "server/endpoint_table.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

/* `reasons` are as for control_log_failure. */
static void note_failure(struct daemon *daemon, const char *reasons)
{
    control_log_failure("reload", reasons);
    counter_add(&daemon->info.stats.reloads_failed, 1);
    daemon->info.last_reload_failed = true;
}

static void fail_with_lines(struct daemon *daemon, const char *reasons)
{
    note_failure(daemon, reasons);
    LIST_EACH (link, &daemon->reload.served) {
        list_remove(link);
        control_fail(CONTAINER_OF(link, struct control_client, waiting), "reload", reasons);
    }
}

static void fail(struct daemon *daemon, const char *reason)
{
    char *line = text_line("%s", reason);

    fail_with_lines(daemon, line);
    free(line);
}

static int submit(struct daemon *daemon, void (*work)(struct job *), void (*done)(struct job *))
{
    daemon->reload.job = (struct job){.work = work, .done = done};
    return executor_submit(daemon->reconfigurer, daemon->lane, &daemon->reload.job);
}

static void discard(struct job *job)
{
    struct reload *reload = CONTAINER_OF(job, struct reload, job);

    endpoint_table_release(reload->replaced);
    config_free(reload->config);
    free(reload->errors);
    reload->replaced = NULL;
    reload->config = NULL;
    reload->errors = NULL;
    malloc_trim(0);
}

static void discarded(struct job *job)
{
    reload_resume(CONTAINER_OF(job, struct daemon, reload.job));
}

/* Freeing thousands of certificates would hold up the lane. */
static void finish(struct daemon *daemon)
{
    /* This cannot fail: the thread that read the file is still there, and has nothing to do. */
    (void)submit(daemon, discard, discarded);
}

static void succeed(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, reload.applied);
    size_t count = daemon->config->endpoint_count;

    log_line(LOG_LEVEL_INFO, "reloaded: endpoints %zu", count);
    counter_add(&daemon->info.stats.reloads_succeeded, 1);
    daemon->info.last_reload_failed = false;
    LIST_EACH (link, &daemon->reload.served) {
        list_remove(link);
        control_say(CONTAINER_OF(link, struct control_client, waiting), true,
                    "reloaded: endpoints %zu", count);
    }
    notifier_now(&daemon->notifier);
    finish(daemon);
}

/* A default that now comes out differently, because the CPUs changed, is not the file's doing. */
static const char *changed_io_key(const struct daemon *daemon, const struct config *config)
{
    const struct io_config *running = &daemon->info.io;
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

static int apply(struct daemon *daemon, struct error_text *error_text)
{
    struct reload *reload = &daemon->reload;
    struct config *before = daemon->config;
    const char *key = changed_io_key(daemon, reload->config);

    if (daemon->info.draining) {
        *error_text = (struct error_text){"the daemon is stopping"};
        return -ESHUTDOWN;
    }
    if (key) {
        snprintf(error_text->text, sizeof error_text->text,
                 "io.%s cannot change in a reload; set it back, or run arknetctl upgrade, which "
                 "applies it with no downtime",
                 key);
        return -EINVAL;
    }
    reload->replaced = server_endpoints(daemon->info.server);
    reload->applied.run = succeed;
    int error = daemon_apply(daemon, reload->config, &reload->applied, error_text);
    if (!error)
        reload->config = before;
    return error;
}

static void load(struct job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reload.job);
    struct reload *reload = &daemon->reload;

    config_load(daemon->info.path, &reload->config, &reload->errors, &(enum log_format){0});
}

static void loaded(struct job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reload.job);
    struct reload *reload = &daemon->reload;
    struct error_text error_text = {"out of memory"};

    if (reload->config && apply(daemon, &error_text) == 0)
        return;
    if (reload->errors)
        fail_with_lines(daemon, reload->errors);
    else
        fail(daemon, error_text.text);
    finish(daemon);
}

static void begin(struct daemon *daemon)
{
    struct reload *reload = &daemon->reload;

    reload->wanted = false;
    LIST_EACH (link, &reload->waiting) {
        list_remove(link);
        list_insert(&reload->served, link);
    }
    if (daemon->info.draining)
        fail(daemon, "the daemon is stopping");
    else if (!daemon->info.path)
        fail(daemon, "arknetd was started with --listen, so there is no file to read");
    else if (submit(daemon, load, loaded) < 0)
        fail(daemon, "cannot start a thread");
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
        reload->busy = old_process_begin(&daemon->old_process);
}

void reload_init(struct reload *reload)
{
    *reload = (struct reload){.busy = true};
    list_init(&reload->waiting);
    list_init(&reload->served);
}

void reload_request(struct daemon *daemon, struct control_client *client)
{
    struct reload *reload = &daemon->reload;

    const char *why = old_process_busy_reason(&daemon->old_process);
    if (why) {
        char *line = text_line("%s", why);
        note_failure(daemon, line);
        if (client)
            control_fail(client, "reload", line);
        free(line);
        return;
    }
    if (client)
        list_insert(&reload->waiting, &client->waiting);
    reload->wanted = true;
    if (!reload->busy)
        reload_resume(daemon);
}
