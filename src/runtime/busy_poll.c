#include "runtime/busy_poll.h"

#include <uv.h>

enum {
    POLL_NS = 50000,
    MISSES_MAX = 8, /* so that light traffic polls in vain in one wait of 256 */
    /* A quick reply is a hit in light traffic too, so only a run of hits shows dense traffic. */
    HITS_TO_TRUST = 32,
};

bool busy_poll_wait(struct busy_poll *busy_poll, bool (*poll)(void *argument), void *argument)
{
    if (busy_poll->skips > 0) {
        busy_poll->skips--;
        return false;
    }
    if (poll(argument))
        return true;

    /* Without sched_yield, which would give a busy neighbour its whole time slice. */
    uint64_t until_ns = uv_hrtime() + POLL_NS;
    do {
        if (poll(argument)) {
            if (++busy_poll->hits >= HITS_TO_TRUST)
                busy_poll->misses = 0;
            return true;
        }
    } while (uv_hrtime() < until_ns);

    busy_poll->hits = 0;
    busy_poll->skips = (1U << busy_poll->misses) - 1;
    busy_poll->misses += busy_poll->misses < MISSES_MAX;
    return false;
}
