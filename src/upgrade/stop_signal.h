/* A stop signal that has been sent, but that lane 0 has not read yet. */
#pragma once

#include <signal.h>
#include <stdbool.h>

static inline bool stop_signal_is_pending(void)
{
    sigset_t set;

    return sigpending(&set) == 0 && (sigismember(&set, SIGTERM) || sigismember(&set, SIGINT));
}
