#include "runtime/coroutine.h"

#include "base/macros.h"

void coroutine_start(struct coroutine *coroutine, void (*body)(struct coroutine *coroutine))
{
    *coroutine = (struct coroutine){.body = body};
    list_init(&coroutine->branches);
    body(coroutine);
}

bool coroutine_suspend(struct coroutine *coroutine, int place, bool all)
{
    coroutine->place = place;
    coroutine->wants_all = all;
    coroutine->first = NULL;
    return !list_is_empty(&coroutine->branches);
}

static void detach(struct branch *branch)
{
    list_remove(&branch->link);
    branch->owner = NULL;
}

void coroutine_abandon(struct coroutine *coroutine)
{
    if (!coroutine->body)
        return;
    LIST_EACH (link, &coroutine->branches) {
        struct branch *branch = CONTAINER_OF(link, struct branch, link);
        detach(branch);
        if (branch->cancel)
            branch->cancel(branch);
    }
}

void branch_begin(struct branch *branch, struct coroutine *owner,
                  void (*cancel)(struct branch *branch))
{
    branch->owner = owner;
    branch->cancel = cancel;
    list_insert(&owner->branches, &branch->link);
}

void branch_finish(struct branch *branch)
{
    struct coroutine *owner = branch->owner;

    if (!owner)
        return;
    detach(branch);
    if (!owner->wants_all) {
        owner->first = branch;
        coroutine_abandon(owner);
    }
    if (list_is_empty(&owner->branches))
        owner->body(owner);
}

static void end_delay(struct timer *timer)
{
    branch_finish(&CONTAINER_OF(timer, struct delay, timer)->branch);
}

static void cancel_delay(struct branch *branch)
{
    struct delay *delay = CONTAINER_OF(branch, struct delay, branch);

    timer_cancel(delay->lane, &delay->timer);
}

void delay_begin(struct delay *delay, struct coroutine *owner, struct lane *lane, uint64_t ms)
{
    *delay = (struct delay){.lane = lane};
    branch_begin(&delay->branch, owner, cancel_delay);
    timer_start(lane, &delay->timer, ms, end_delay);
}

static void end_step(struct task *task)
{
    branch_finish(&CONTAINER_OF(task, struct step, task)->branch);
}

struct task *step_begin(struct step *step, struct coroutine *owner)
{
    branch_begin(&step->branch, owner, NULL);
    step->task.run = end_step;
    return &step->task;
}
