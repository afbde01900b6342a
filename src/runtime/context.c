#include "runtime/context.h"

#include "runtime/internal.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

struct context {
    enum context_kind kind;
    pthread_t creator;
    int epoll_fd; /* CONTEXT_SHARED: the lanes that are ready and that no thread has taken */
    struct context *leader;       /* keeps `work` and `finished` for all partners */
    struct context *next_partner; /* a list that starts at the leader */
    atomic_long work;
    atomic_bool finished;
    unsigned next_to_poll;
    unsigned lane_count;
    struct lane lanes[];
};

/* One-shot, so that exactly one thread gets the lane. */
static int offer_lane(struct context *context, struct lane *lane, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = lane};

    return epoll_ctl(context->epoll_fd, operation, lane->epoll_fd, &event) < 0 ? -errno : 0;
}

static int open_lanes(struct context *context, unsigned lane_count)
{
    bool shared = context->kind == CONTEXT_SHARED;

    if (shared && (context->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return -errno;
    while (context->lane_count < lane_count) {
        struct lane *lane = &context->lanes[context->lane_count];
        int error = loop_open(lane, context, context->kind == CONTEXT_DEDICATED);
        if (error)
            return error;
        context->lane_count++;
        if (shared && (error = offer_lane(context, lane, EPOLL_CTL_ADD)))
            return error;
    }
    return 0;
}

int context_create(enum context_kind kind, unsigned lane_count, struct context *partner,
                   struct context **context)
{
    if (lane_count == 0 || (kind == CONTEXT_DEDICATED && lane_count != 1))
        return -EINVAL;
    struct context *created =
        aligned_alloc(_Alignof(struct context), sizeof *created + lane_count * sizeof(struct lane));
    if (!created)
        return -ENOMEM;
    *created = (struct context){
        .kind = kind,
        .creator = pthread_self(),
        .epoll_fd = -1,
        .leader = partner ? partner->leader : created,
    };

    int error = open_lanes(created, lane_count);
    if (error) {
        context_destroy(created);
        return error;
    }
    if (partner) {
        created->next_partner = partner->next_partner;
        partner->next_partner = created;
    }
    *context = created;
    return 0;
}

void context_destroy(struct context *context)
{
    if (!context)
        return;
    for (unsigned i = 0; i < context->lane_count; i++)
        loop_close(&context->lanes[i]);
    if (context->epoll_fd >= 0)
        close(context->epoll_fd);
    free(context);
}

struct lane *context_lane(struct context *context, unsigned index)
{
    assert(index < context->lane_count);
    return &context->lanes[index];
}

bool context_is_finished(const struct context *context)
{
    return context->leader->finished || context->leader->work <= 0;
}

void context_add_work(struct context *context, long amount)
{
    struct context *leader = context->leader;

    if (atomic_fetch_add(&leader->work, amount) + amount > 0 || context->kind == CONTEXT_MANUAL)
        return;
    leader->finished = true;
    for (struct context *each = leader; each; each = each->next_partner)
        lane_wake(&each->lanes[0]);
}

static void run_a_ready_lane(struct context *context)
{
    struct epoll_event event;

    if (epoll_wait(context->epoll_fd, &event, 1, -1) != 1)
        return;
    loop_step(event.data.ptr, UINT_MAX);
    offer_lane(context, event.data.ptr, EPOLL_CTL_MOD);
}

void context_run(struct context *context)
{
    assert(context->kind != CONTEXT_MANUAL);
    while (!context_is_finished(context)) {
        if (context->kind == CONTEXT_DEDICATED)
            loop_run(&context->lanes[0]);
        else
            run_a_ready_lane(context);
    }
    /* Each thread that leaves wakes the next. */
    lane_wake(&context->lanes[0]);
}

int context_poll(struct context *context, unsigned max_tasks)
{
    if (context->kind != CONTEXT_MANUAL)
        return -EINVAL;
    if (!pthread_equal(context->creator, pthread_self()))
        return -EPERM;
    if (lane_any_is_current())
        return -EDEADLK;

    unsigned tasks_run = 0;
    for (unsigned i = 0; i < context->lane_count && tasks_run < max_tasks; i++) {
        struct lane *lane = &context->lanes[context->next_to_poll];
        context->next_to_poll = (context->next_to_poll + 1) % context->lane_count;
        tasks_run += loop_step(lane, max_tasks - tasks_run);
    }
    return (int)tasks_run;
}

void work_guard_acquire(struct work_guard *guard, struct context *context)
{
    guard->context = context;
    context_add_work(context, 1);
}

void work_guard_release(struct work_guard *guard)
{
    struct context *context = guard->context;

    guard->context = NULL;
    if (context)
        context_add_work(context, -1);
}
