/* `arknetctl drain`. It asks again and again, so it outlasts reloads and upgrades of the daemon. */
#pragma once

#include "ctl/options.h"

/* Returns an exit status. */
int drain_run(const struct options *options);
