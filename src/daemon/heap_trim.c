#include "daemon/heap_trim.h"

#include "base/macros.h"
#include "server/shared.h"

#include <malloc.h>
#include <sys/param.h>

enum {
    SAMPLE_MS = 2000,
    FALL_MIN = 256, /* fewer sessions leave too little behind */
};

static void release_pages(struct job *job)
{
    (void)job;
    malloc_trim(0);
}

static void on_released(struct job *job)
{
    CONTAINER_OF(job, struct heap_trim, job)->busy = false;
}

/* Counts every session that was open at some time since the last call, so no burst is missed. */
static uint64_t take_load(struct heap_trim *trim)
{
    uint64_t last_id = server_shared(trim->server)->last_session_id;
    uint64_t load = trim->open_sessions + (last_id - trim->last_session_id);

    trim->last_session_id = last_id;
    trim->open_sessions = server_session_count(trim->server);
    return load;
}

static void sample(struct timer *timer)
{
    struct heap_trim *trim = CONTAINER_OF(timer, struct heap_trim, timer);
    struct lane *lane = server_lane(trim->server);
    uint64_t load = take_load(trim);

    trim->peak_load = MAX(trim->peak_load, load);
    if (trim->peak_load - load >= MAX(load, FALL_MIN) && !trim->busy &&
        executor_submit(trim->executor, lane, &trim->job) == 0) {
        trim->busy = true;
        trim->peak_load = load;
    }
    timer_start(lane, timer, SAMPLE_MS, sample);
}

void heap_trim_start(struct heap_trim *trim, struct server *server, struct executor *executor)
{
    *trim = (struct heap_trim){
        .server = server,
        .executor = executor,
        .job = {.work = release_pages, .done = on_released},
        .last_session_id = server_shared(server)->last_session_id,
        .open_sessions = server_session_count(server),
    };
    timer_start(server_lane(server), &trim->timer, SAMPLE_MS, sample);
}

void heap_trim_stop(struct heap_trim *trim)
{
    if (trim->server)
        timer_cancel(server_lane(trim->server), &trim->timer);
}
