#include "ctl/drain.h"

#include "base/duration.h"
#include "ctl/print.h"
#include "ctl/request.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

enum {
    POLL_US = 100000
};

struct tally {
    json_int_t moved;
    json_int_t killed;
    json_int_t left; /* -1 while the daemon cannot say */
    json_int_t predecessor_sessions;
};

static double now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Every command of a drain takes the same arguments. */
static int take_step(const struct options *options, const char *command, struct tally *tally)
{
    json_t *reply = NULL;
    int status = request_json(options, command, &reply);
    const json_t *left = json_object_get(reply, "left");

    tally->moved += json_integer_value(json_object_get(reply, "moved"));
    tally->killed += json_integer_value(json_object_get(reply, "killed"));
    tally->left = json_is_integer(left) ? json_integer_value(left) : -1;
    tally->predecessor_sessions =
        json_integer_value(json_object_get(reply, "predecessor_sessions"));
    json_decref(reply);
    return status;
}

static int wait_until_empty(const struct options *options, double deadline_ms, struct tally *tally)
{
    bool shows_progress = isatty(STDERR_FILENO);
    double began_ms = now_ms();
    int status;

    while ((status = take_step(options, "drain", tally)) == 0 && tally->left != 0) {
        double waited_ms = now_ms() - began_ms;

        if (shows_progress && tally->left > 0)
            fprintf(stderr, "\r\033[Kdraining for %.0f s; sessions left: %lld", waited_ms / 1e3,
                    tally->left);
        if (waited_ms < deadline_ms || tally->left < 0)
            usleep(POLL_US);
        else if ((status = take_step(options, "kill", tally)))
            break;
    }
    if (shows_progress)
        fputs("\r\033[K", stderr);
    return status;
}

int drain_run(const struct options *options)
{
    const char *deadline = options->flags[FLAG_DEADLINE];
    double deadline_ms = HUGE_VAL;
    struct tally tally = {0};

    if (deadline && !duration_parse(deadline, &deadline_ms))
        return print_misuse("\"%.200s\" is not a duration; give one such as 30s or 5m", deadline);

    int status = take_step(options, "disable", &tally);
    if (status == 0)
        status = wait_until_empty(options, deadline_ms, &tally);
    if (status == 0 && tally.predecessor_sessions > 0)
        fprintf(stderr,
                "arknetctl: warning: sessions in predecessors: %lld; drain does not cover them, "
                "and they may still use this upstream\n",
                tally.predecessor_sessions);
    if (status == 0)
        printf(options->json
                   ? "{\"moved\": %lld, \"killed\": %lld}\n"
                   : "drained; UDP sessions moved: %lld; sessions ended at the deadline: %lld\n",
               tally.moved, tally.killed);
    return status;
}
