/* One-shot timers on the monotonic clock. They cannot fail. Use them on their lane only. */
#pragma once

#include "runtime/lane.h"

/* A zeroed timer is not armed. */
struct timer {
    void (*fire)(struct timer *timer);
    uint64_t due_ms; /* 0 while not armed */
    struct timer *child;
    struct timer *sibling;
    struct timer *before; /* the previous sibling, or else the parent */
};

/* Arms the timer, or moves it, to fire in a later turn. An armed timer counts as work. */
void timer_start(struct lane *lane, struct timer *timer, uint64_t delay_ms,
                 void (*fire)(struct timer *timer));

/* Safe at any time. Afterwards the timer does not fire, and may be freed. */
void timer_cancel(struct lane *lane, struct timer *timer);

static inline bool timer_is_armed(const struct timer *timer)
{
    return timer->due_ms != 0;
}
