/* A pairing heap: arming takes constant time, and no operation allocates. */
#include "runtime/timer.h"

#include "runtime/internal.h"

#include <assert.h>

/* Joins two heaps, either of which may be empty, and returns the root. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *root = b->due_ms < a->due_ms ? b : a;
    struct timer *other = root == a ? b : a;

    other->before = root;
    other->sibling = root->child;
    if (root->child)
        root->child->before = other;
    root->child = other;
    return root;
}

/* Melding in pairs, and then from the last pair back, is what keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;
    struct timer *root = NULL;

    while (first) {
        struct timer *second = first->sibling;
        struct timer *rest = second ? second->sibling : NULL;
        struct timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        struct timer *pair = pairs;
        pairs = pair->sibling;
        root = meld(root, pair);
    }
    return root;
}

void timer_cancel(struct lane *lane, struct timer *timer)
{
    if (timer->due_ms == 0)
        return;
    assert(lane_is_current(lane));

    if (timer == lane->timers) {
        lane->timers = NULL;
    } else {
        if (timer->before->child == timer)
            timer->before->child = timer->sibling;
        else
            timer->before->sibling = timer->sibling;
        if (timer->sibling)
            timer->sibling->before = timer->before;
    }
    lane->timers = meld(lane->timers, meld_siblings(timer->child));
    timer->due_ms = 0;
}

void timer_start(struct lane *lane, struct timer *timer, uint64_t delay_ms,
                 void (*fire)(struct timer *timer))
{
    assert(lane_is_current(lane));
    timer_cancel(lane, timer);
    /* The lane's time is rounded down; one more millisecond keeps the timer from being early. */
    *timer = (struct timer){.fire = fire, .due_ms = lane_now_ms(lane) + delay_ms + 1};
    lane->timers = meld(lane->timers, timer);
}

void timer_fire_due(struct lane *lane)
{
    while (lane->timers && lane->timers->due_ms <= lane->now_ms) {
        struct timer *timer = lane->timers;
        timer_cancel(lane, timer);
        timer->fire(timer);
    }
}
